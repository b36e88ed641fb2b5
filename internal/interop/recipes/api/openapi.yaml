openapi: 3.0.3
info: {title: Shop, version: "1"}
paths:
  /payments:
    post:
      operationId: pay
      responses: {"201": {description: Paid}}
  /feedback:
    post:
      operationId: comment
      responses: {"201": {description: Noted}}
