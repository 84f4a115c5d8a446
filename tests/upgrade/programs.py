"""The code agents of a new backup. Existing backups contain their own copies."""

INVOICED = """
def main(run):
    return len(run.model("word " * 600))
"""

REPORTER = """
def main(run):
    print("Starting the report: é ☕")
    run.write_file("notes/small.txt", "small\\n")
    run.shell("seq 10000 > large.txt")
    reply = run.model("Summarize.")
    print("Finished at", run.now().year > 2000, 0 <= run.random() < 1)
    return {"reply": reply, "lines": int(run.shell("wc -l < large.txt").stdout)}
"""

FAILING = """
def main(run):
    print("About to fail")
    run.shell("echo partial > partial.txt; exit 3")
    raise ValueError("The input has no rows.")
"""

STALLED = """
def main(run):
    run.write_file("draft.txt", "draft")
    return run.model("Never finish.")
"""

PUBLISHER = """
def main(run):
    run.write_file("small.txt", "small\\n")
    run.shell("seq 10000 > large.txt; chmod 755 small.txt; ln -s large.txt link")
    draft = run.tool("documents_create", title="Opening hours", body=run.model("Nine to five."))
    published = run.tool("documents_publish", id=draft["id"])
    return [published["state"], run.shell("wc -l < link; stat -c %a small.txt; rm link").stdout]
"""

DATABASE = """
import sqlite3


def main(run):
    database = sqlite3.connect("rows.db")
    database.execute(f"PRAGMA journal_mode={run.input}")
    database.execute("CREATE TABLE rows (number INTEGER, padding TEXT)")

    def insert_row(number):
        with open("small.txt", "a") as file:
            file.write(f"{number}\\n")
        with database:
            database.execute("INSERT INTO rows VALUES (?, ?)", [number, "x" * 8000])

    with open("large.txt", "w") as file:
        file.writelines(f"{number}\\n" for number in range(1, 10001))
    for number in range(3):
        run.shell("true")
        insert_row(number)
    approved = run.confirm("Insert the last row?")
    insert_row(3)
    numbers = [number for number, in database.execute("SELECT number FROM rows")]
    database.close()
    return {"approved": approved, "rows": numbers}
"""

INTEGRATIONS = """
def main(run):
    return [
        run.model("Hello."),
        run.tool("mcp_desk_close_ticket", number=7)["json"],
        run.tool("http_status")["text"],
        run.shell("curl -sS $CORRAL_URL_SITE/file").stdout,
    ]
"""

EDITOR = """
def main(run):
    draft = run.tool("documents_create", title="By the editor's agent")
    return run.tool("documents_publish", id=draft["id"])["state"]
"""

ECHO = """
def main(run):
    return run.input
"""
