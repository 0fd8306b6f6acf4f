- name: the first ticket has the id 1
  tags: [smoke]
  tool: create_ticket
  arguments: {title: Printer}
  expect: {structuredContent: {id: 1, status: open}}

- name: there is no ticket at first
  steps:
    - {tool: list_tickets, expect: {structuredContent: {result: []}}}
    - {tool: get_ticket, arguments: {ticket_id: 1}, expect: {isError: true}}

- name: a closed ticket keeps its comments and leaves the list
  steps:
    - {tool: create_ticket, arguments: {title: Printer}}
    - {tool: create_ticket, arguments: {title: Door}}
    - {tool: add_comment, arguments: {ticket_id: 1, body: Jammed}}
    - {tool: close_ticket, arguments: {ticket_id: 1}}
    - {tool: get_ticket, arguments: {ticket_id: 1}, expect: {structuredContent: {comments: [Jammed]}}}
    - {tool: list_tickets, expect: {structuredContent: {result: [{title: Door}]}}}
