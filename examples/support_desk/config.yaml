language: en

tool_servers:
  - {name: shop, command: python, args: [shop.py], approve: [refund]}

teams:
  - name: help
    description: Handles complaints about orders.
    agent_names: [support]
    ask_user: true

agents:
  - name: support
    kind: model
    description: Looks orders up, and refunds them.
    tools: [shop]
    system_prompt: >-
      You work at a shop's support desk. Look an order up before you act on it. Refund only what the complaint is about,
      and ask the user where that is unclear. Then say exactly what you have done.
