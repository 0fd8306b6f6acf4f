openapi: 3.0.3
info: {title: Items, version: "1"}
servers: [{url: "https://api.example.test/v1"}]
security: [{key: []}]
paths:
  /items:
    get:
      parameters:
        - {name: limit, in: query, required: true, schema: {type: integer, maximum: 100}}
      responses:
        200:
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Item"}}
                  next: {type: string, nullable: true}
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [title], properties: {title: {type: string}}}
      responses:
        201: {$ref: "#/paths/~1items~1{id}/get/responses/200"}
  /items/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      responses:
        200:
          description: The item.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Item"}
        404: {description: There is none.}
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
  schemas:
    Item:
      allOf:
        - {type: object, required: [id], properties: {id: {type: integer, minimum: 5000}}}
        - type: object
          required: [title, owner]
          properties:
            title: {type: string}
            code: {type: string, pattern: "^[A-Z]{3}$"}
            state: {type: string, enum: [open, done]}
            owner: {type: string, nullable: true}
            parent: {$ref: "#/components/schemas/Item"}
