# The API that this server wraps. The gate makes up answers from it, and holds the server's requests to it.
openapi: 3.1.0
info: {title: Issue tracker, version: "1"}
servers:
  - url: https://tracker.example.com/v1
security:
  - key: []
paths:
  /issues:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [title]
              additionalProperties: false
              properties:
                title: {type: string, minLength: 1}
      responses:
        "201": {$ref: "#/components/responses/Issue"}
        "403": {description: The key may not write.}
  /issues/{number}:
    get:
      parameters:
        - {name: number, in: path, required: true, schema: {type: integer, minimum: 1}}
      responses:
        "200": {$ref: "#/components/responses/Issue"}
        "404": {description: There is no such issue.}
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
  responses:
    Issue:
      description: An issue.
      content:
        application/json:
          schema:
            type: object
            required: [number, title, state]
            properties:
              number: {type: integer, minimum: 1}
              title: {type: string}
              state: {type: string, enum: [open, closed]}
              assignee: {type: [string, "null"]}
