# Researches a question with ten child runs, which share one token ceiling.
name: Research
max_tokens: 200000
tools:
  agents_call: allow
code: |
  AGENT_NAME = "Research"  # The agent calls itself, so this must match its name.
  ASPECTS = [
      "definitions", "history", "current state", "evidence for", "evidence against",
      "costs", "risks", "alternatives", "case studies", "open problems",
  ]


  def main(run):
      match run.input:
          case {"question": question, "aspect": aspect}:  # This is a child run.
              return run.model(f"{question}\n\nWrite brief notes on one aspect: {aspect}.")
          case {"question": str(question)} | str(question):
              notes = run.map(lambda aspect: research_aspect(run, question, aspect), ASPECTS)
              return run.model("\n\n".join([question, "Answer from these notes.", *notes]))
      return 'Pass a question as input, such as {"question": "Should we adopt heat pumps?"}'


  def research_aspect(run, question, aspect):
      try:
          notes = run.call_agent(AGENT_NAME, {"question": question, "aspect": aspect})
      except run.Error as error:
          if "status" not in error.result:  # No child started, so none of the others will.
              raise
          notes = f"No notes: {error}"
      return f"## {aspect}\n{notes}"
