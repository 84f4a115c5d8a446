import hashlib
import tracemalloc

import pytest

from sandbox import Workspace, describe_checkpoint

# Independent of the workspace scan that it verifies.
FINGERPRINT = """
    import hashlib, os, stat
    def walk(directory):
        for name in sorted(os.listdir(directory)):
            path = directory + b"/" + name
            status = os.lstat(path)
            mode = status.st_mode
            if stat.S_ISLNK(mode):
                print(path, status.st_mtime_ns, os.readlink(path))
            elif not stat.S_ISFIFO(mode):
                print(path, status.st_mtime_ns, oct(mode), stat.S_ISDIR(mode) or status.st_nlink)
                locked = mode & 0o500 != 0o500 and (stat.S_ISDIR(mode) or not mode & 0o400)
                if locked: os.chmod(path, 0o700)
                if stat.S_ISDIR(mode): walk(path)
                else: print(hashlib.md5(open(path, "rb").read()).hexdigest())
                if locked: os.chmod(path, stat.S_IMODE(mode))
    walk(b".")
"""
RANDOM_EDITS = r"""
    import os, random, shutil
    rng = random.Random(SEED)
    names = [b"a", b"b", b"c", b"\xff\xfe", b"-x y\n", "é".encode()]
    def pick():
        return b"/".join(rng.choices(names, k=rng.choice([1, 1, 2, 2, 3])))
    def write(mode, offset=0):
        with open(pick(), mode) as file:
            file.seek(offset)
            file.write(rng.choice([rng.randbytes, bytes])(rng.choice([0, 9, 2**17, 300_000])))
    def link(source, path):
        if os.path.isfile(source) and not os.path.islink(source): os.link(source, path)
    edits = [
        lambda: write("wb"), lambda: write("wb"), lambda: write("ab"),
        lambda: write("r+b", rng.randrange(400_000)),
        lambda: os.truncate(pick(), rng.randrange(500_000)),
        lambda: os.makedirs(pick()), lambda: os.unlink(pick()), lambda: shutil.rmtree(pick()),
        lambda: os.rename(pick(), pick()), lambda: os.symlink(pick(), pick()),
        lambda: link(pick(), pick()), lambda: link(pick(), pick()),
        lambda: os.chmod(pick(), rng.choice([0, 0o100, 0o444, 0o555, 0o700, 0o4755])),
        lambda: os.utime(pick(), ns=(0, rng.randrange(-10**17, 10**18)), follow_symlinks=False),
    ]
    for _ in range(40):
        try: rng.choice(edits)()
        except OSError: pass
"""


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_restore_identically_over_other_random_edits(launch_program, store, seed):
    original, copy, stored_workspace = launch_program(), launch_program(), Workspace(store)
    for step in range(8):
        original.run_python(RANDOM_EDITS.replace("SEED", f"'{seed} {step}'"))
        checkpoint = original.sandbox.save_files()
        if step % 3:
            copy.run_python(RANDOM_EDITS.replace("SEED", f"'noise {seed} {step}'"))
        copy.sandbox.restore_files(checkpoint)
        assert copy.run_python(FINGERPRINT) == (expected := original.run_python(FINGERPRINT))
        assert copy.sandbox.save_files() is None
        if checkpoint:
            stored_workspace.apply_checkpoint(checkpoint)
    assert stored_workspace.list_entries() == original.workspace.list_entries() != []
    for entry in stored_workspace.list_entries():
        if entry.kind == "file":
            assert hashlib.md5(b"".join(stored_workspace.read(entry.path))).hexdigest() in expected
    assert launch_program(workspace=stored_workspace).run_python(FINGERPRINT) == expected


def test_only_workspace_changes_create_checkpoint(guest):
    guest.get_output("touch a b")
    assert describe_checkpoint(guest.sandbox.save_files()) == [("a", "changed"), ("b", "changed")]
    guest.get_output("cat a; touch /tmp/c ~/d; mkfifo pipe")
    assert guest.sandbox.save_files() is None
    guest.get_output("rm a")
    assert describe_checkpoint(guest.sandbox.save_files()) == [("a", "deleted")]


def test_save_after_clean_step_does_not_contact_guest(guest):
    guest.sandbox.save_files()
    guest.sandbox.send_result("0", {})
    guest.sandbox.receive_turn()
    guest.sandbox.destroy()
    assert guest.sandbox.save_files() is None


def test_duplicate_chunks_are_not_stored_again(guest, store):
    guest.get_output("head -c 4M /dev/urandom >big")
    guest.sandbox.save_files()
    guest.get_output(
        "cp big copy; mv big moved; touch copy; echo more >>moved; truncate -s 99M holes"
    )
    assert len(guest.sandbox.save_files()) < 5000
    assert [len(pack) for pack in store.values()] == [4 * 2**20]
    assert guest.read_file("moved") == guest.read_file("copy") + b"more\n"


def test_saving_large_file_uses_bounded_worker_memory(launch_program):
    class Counter:
        size = 0

        def save(self, digest, content):
            self.size = content.seek(0, 2)

    guest = launch_program(workspace=Workspace(counter := Counter()))
    guest.get_output("head -c 40M /dev/urandom >big")
    tracemalloc.start()
    try:
        guest.sandbox.save_files()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counter.size == 40 * 2**20
    assert peak < 8 * 2**20


@pytest.mark.parametrize(
    ("setup", "write"),
    [
        ("pass", "open('f', 'w').write(text); os.utime('f', (0, 0))"),
        ("file = os.open('f', os.O_RDWR | os.O_CREAT)", "os.pwrite(file, text.encode(), 0)"),
        (
            "import ctypes; c = ctypes.CDLL(None); creat, put, close = c.creat, c.write, c.close",
            "file = creat(b'f', 0o644); put(file, text.encode(), 3); close(file)",
        ),
    ],
)
def test_program_writes_within_one_clock_tick_are_saved(launch_program, setup, write):
    source = f"""
        import os
        def main(run):
            {setup}
            for text in map(str, range(100, 160)):
                run.step("before", "", {{}})
                {write}
    """
    guest = launch_program(source)
    guest.sandbox.receive_turn()
    for number in range(100, 160):
        guest.sandbox.send_result(str(number - 100), {})
        guest.sandbox.receive_turn()
        guest.sandbox.save_files()
        assert guest.read_file("f") == b"%d" % number


def test_background_writes_between_commands_are_saved(guest, wait_until):
    guest.get_output("(sleep 0.1; echo late >/tmp/f; mv /tmp/f f) >/dev/null 2>&1 &")

    def is_saved():
        guest.sandbox.save_files()
        return [entry.size for entry in guest.workspace.list_entries()] == [5]

    wait_until(is_saved)
    assert guest.read_file("f") == b"late\n"


def test_save_tolerates_concurrent_tree_changes(guest, store):
    guest.get_output(
        "while :; do mkdir -p d/e; seq 9999 >d/e/f; mv d x; rm -r x; echo >d; rm d; ln -s . d; "
        "rm d; done &"
    )
    stored_workspace, checkpoint_count = Workspace(store), 0
    while checkpoint_count < 100:
        if checkpoint := guest.sandbox.save_files():
            stored_workspace.apply_checkpoint(checkpoint)
            checkpoint_count += 1
    assert stored_workspace.list_entries() == guest.workspace.list_entries()


def test_open_file_remains_writable_after_restore(launch_program):
    source = """
        import os
        def main(run):
            with open("log", "ab", 0) as log:
                log.write(os.urandom(8))
                run.step("pause", "", {})
                log.write(b" more")
    """
    first, second = launch_program(source), launch_program(source)
    first.sandbox.receive_turn()
    second.sandbox.receive_turn()
    second.sandbox.restore_files(first.sandbox.save_files())
    second.sandbox.send_result("0", {})
    second.run_to_completion()
    second.sandbox.save_files()
    assert second.read_file("log") == first.read_file("log") + b" more"


def test_empty_restore_reverts_unsaved_writes_without_following_links(guest):
    guest.get_output("mkdir d /tmp/out; echo one >d/f; echo two >g; echo keep >/tmp/out/f")
    guest.sandbox.save_files()
    fingerprint_before = guest.run_python(FINGERPRINT)
    guest.get_output(
        "rm -r d; ln -s /tmp/out d; ln g h; echo >>h; mkdir x; mkfifo x/p; chmod 0 x ."
    )
    guest.sandbox.restore_files(None)
    assert guest.run_python(FINGERPRINT) == fingerprint_before
    assert guest.get_output("cat /tmp/out/f") == "keep\n"


def test_tree_deeper_than_recursion_limit_is_restored_and_removed(launch_program):
    first, second = launch_program(), launch_program()
    first.get_output("mkdir -p $(printf 'd/%.0s' {1..1200})")
    second.sandbox.restore_files(first.sandbox.save_files())
    assert second.get_output("find d | wc -l") == "1200\n"
    first.get_output("rm -r d")
    second.sandbox.restore_files(first.sandbox.save_files())
    assert second.get_output("ls") == ""
