"""What every file system must do alike, whichever client serves it."""

import random

import pytest

DATA = random.Random(0).randbytes(5_000_000)


def exercise(files, folder):
    top, file, other = f"{folder}/a b%20中", f"{folder}/a b%20中/file", f"{folder}/a b%20中/other"
    assert files.status(top) is None
    for missing in (
        files.open,
        lambda path: files.touch(path, 1),
        lambda path: files.rename(path, other),
    ):
        with pytest.raises(FileNotFoundError):
            missing(top)
    if files.has_modes:
        for missing in (files.children, lambda _: files.create(file, [], 0o600)):
            with pytest.raises(FileNotFoundError):
                missing(top)
    else:
        assert files.children(top) == []
    files.make_private_folder(top)
    assert files.status(top).is_folder and files.children(top) == []

    files.create(file, iter([DATA[:10], DATA[10:]]), 0o660)
    files.create(other, [], 0o600)
    with pytest.raises(FileExistsError):
        files.create(file, [], 0o600)
    with pytest.raises(FileExistsError):
        files.rename(other, file)
    assert {(each.name, each.size) for each in files.children(top)} == {("file", len(DATA)), ("other", 0)}
    with files.open(file) as reader:
        assert (reader.seek(-3, 2), reader.read(9)) == (len(DATA) - 3, DATA[-3:])
        assert (reader.seek(7), reader.read()) == (7, DATA[7:])
    files.touch(other, 86400)
    if files.has_modes:
        assert (files.status(file).mode, files.status(file).owner) == (0o660, files.user)
        assert files.status(other).modified == 86400
        files.make_folder(f"{top}/open", 0o777)
        assert files.status(f"{top}/open").mode == 0o777
        with pytest.raises(PermissionError, match="not private"):
            files.make_private_folder(f"{top}/open")

    files.rename(other, file, overwrite=True)
    assert (files.status(file).size, files.status(other)) == (0, None)
    files.delete(other)
    for _ in range(2):
        files.delete_folder(top)
    assert files.status(top) is None
