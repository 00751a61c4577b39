# The cases of `muster eval --demo`. Its scripted model only repeats its task, so the last number there is its answer.
- {question: "Which is larger, 9.11 or 9.9?", expected: 9.9}
- {question: "Which is prime, 91 or 97?", expected: 97}
- {question: "What is 15% of 80?", expected: 12}
- {question: "How many minutes are in 2.5 hours?", expected: 150}
