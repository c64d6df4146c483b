import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from parlai_nrq.errors import InputError
from parlai_nrq.files import atomic_write, check_writable


def test_an_interruption_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_link_and_its_targets_permissions_survive(tmp_path):
    (path := tmp_path / "file").touch(0o640)
    (link := tmp_path / "link").symlink_to(path)
    with atomic_write(link) as file:
        file.write("café\n")
    assert link.is_symlink() and path.read_bytes() == "café\n".encode()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_private_file_is_private_from_its_first_byte(tmp_path):
    with atomic_write(tmp_path / "new" / "file", private=True):
        (draft,) = (tmp_path / "new").iterdir()
        assert draft.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_writable(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        with atomic_write(pipe) as file:
            file.write("text")
    assert received.result() == "text" and pipe.is_fifo()


@pytest.mark.parametrize(("name", "cause"), [(".", "is a folder"), ("file/below", "cannot be written")])
def test_an_unwritable_path_is_named(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        check_writable(tmp_path / name)
