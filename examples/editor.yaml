# Checks each published document for errors, and asks before unpublishing it. Needs no model.
name: Copy editor
events: [document.published]
overflow: queue
tools:
  documents_list: allow
  documents_read: allow
  documents_unpublish: confirm
code: |
  import shlex
  from pathlib import Path

  ERROR_PATTERNS = {
      "placeholder": r"\b(TODO|TBD|FIXME)\b|(?i:lorem ipsum)",
      "repeated word": r"(?i)\b(a|an|and|of|the|to) +\1\b(?!-)",
      "empty link": r"\[[^][]+\]\( *\)",
  }


  def main(run):
      triggers = [trigger for trigger in run.triggers if trigger["type"] == "document.published"]
      events = [trigger["input"] for trigger in triggers]
      if events:
          revisions = {event["document"]: event["revision"] for event in events}
      else:  # A manual run checks the newest documents, including drafts.
          newest = run.tool("documents_list")["documents"][:10]
          revisions = {row["id"]: row["published_revision"] or row["revision"] for row in newest}
      reports = [review_document(run, id, revision) for id, revision in revisions.items()]
      return "\n\n".join(reports) or "There are no documents."


  def review_document(run, id, revision):
      try:
          document = download_document(run, id, revision)
      except run.Error as error:
          return f"Skipped: {error}"
      errors = list_errors(run, f"{id}.md")
      if not errors:
          summary = "has no errors."
      elif document["published_revision"] != revision:
          summary = "has errors, but this revision is not published."
      else:
          summary = f"has errors. {unpublish_document(run, id, revision, errors)}"
      return "\n".join([f"**{document['title']}** {summary}", *(f"- {item}" for item in errors)])


  def download_document(run, id, revision):
      text, page = "", {"next_offset": 0}
      while "next_offset" in page:
          page = run.tool("documents_read", id=id, revision=revision, offset=page["next_offset"])
          text += page["body"]
      Path(f"{id}.md").write_text(text)
      return page


  def list_errors(run, path):
      errors = []
      for name, pattern in ERROR_PATTERNS.items():
          output = run.shell(f"grep -noP {shlex.quote(pattern)} {path} | head -20").stdout
          matches = (line.split(":", 1) for line in output.split("\n") if line)
          errors += [f"Line {number}: {name} `{text}`" for number, text in matches]
      return errors


  def unpublish_document(run, id, revision, errors):
      reason = "; ".join(errors)[:2000]
      try:  # This tool's gate is `confirm`, so the run waits here for a user's response.
          outcome = run.tool("documents_unpublish", id=id, revision=revision, reason=reason)
      except run.Error as error:
          return str(error)
      return "Unpublishing was rejected." if outcome.get("rejected") else "It was unpublished."
