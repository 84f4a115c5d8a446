import random


def test_put_file_writes_and_saves_complete_content(guest):
    content = random.Random(0).randbytes(3 * 2**20 + 1)
    guest.get_output("seq 999999 > long")

    assert guest.sandbox.put_file("new/folder/data", [content[:5], b"", content[5:]]) is None
    assert guest.sandbox.put_file("/workspace/long", []) is None

    guest.sandbox.save_files()
    assert (guest.read_file("new/folder/data"), guest.read_file("long")) == (content, b"")
    assert len(guest.workspace.list_entries()) == 4


def test_failed_put_file_changes_nothing(launch_program):
    guest = launch_program(disk_mb=2)
    guest.get_output("echo old > kept; mkdir folder")

    assert "No space left" in guest.sandbox.put_file("kept", [bytes(3 * 2**20)])
    assert "Is a directory" in guest.sandbox.put_file("folder", [b"new"])
    assert "Read-only" in guest.sandbox.put_file("/etc/new", [b"new"])
    assert "null character" in guest.sandbox.put_file("a\0b", [b"new"])

    assert guest.get_output("ls -A; cat kept") == "folder\nkept\nold\n"
