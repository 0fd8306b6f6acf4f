# One exchange for the tool, model-written in the form that `call --save` gives it. No real service was called.
- tool: get-sentry-issue
  tags: [recorded]
  arguments: {issue_id_or_url: "4821937"}
  upstream:
    - when: {method: GET, path: /api/0/issues/4821937/}
      body: {title: "KeyError: 'cart'", status: unresolved, level: error, count: "37",
             firstSeen: "2020-03-02T09:14:00Z", lastSeen: "2020-03-09T17:40:00Z"}
    - when: {method: GET, path: /api/0/issues/4821937/hashes/}
      body:
        - id: c4a4d06bc314205bb3b6bdb612dde7f1
          latestEvent:
            entries:
              - type: exception
                data:
                  values:
                    - type: KeyError
                      value: "'cart'"
                      stacktrace:
                        frames:
                          - {filename: shop/views.py, lineNo: 52, function: checkout,
                             context: [[51, "def checkout(request):"], [52, "    cart = request.session['cart']"]]}
                          - {filename: shop/sessions.py, lineNo: 8, function: __getitem__, context: []}
              - {type: request, data: {method: POST, url: "https://shop.example.com/checkout"}}
