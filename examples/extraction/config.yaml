teams:
  - name: invoices
    description: Turns an invoice into JSON.
    strategy: sequential
    agent_names: [clerk, checker]
    output_schema:
      type: object
      additionalProperties: false
      required: [number, supplier, due, currency, lines, total]
      properties:
        number: {type: string}
        supplier: {type: string}
        due: {type: string, pattern: '^\d{4}-\d{2}-\d{2}$'}
        currency: {type: string, enum: [EUR, GBP, USD]}
        total: {type: number}
        lines:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [item, quantity, unit_price]
            properties: {item: {type: string}, quantity: {type: integer}, unit_price: {type: number}}

agents:
  - name: clerk
    kind: model
    system_prompt: You are a clerk. List the attached invoice's number, supplier, due date, currency, lines and total.

  - name: checker
    kind: model
    system_prompt: You check a clerk's work. Compare each value with the attached invoice, and give the correct ones.
