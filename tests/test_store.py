import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, Event

import pytest

from parlai_nrq.errors import InputError
from parlai_nrq.store import Store, fingerprint


def never():
    raise AssertionError("computed again")


def test_a_result_is_computed_once_for_each_key(tmp_path):
    assert Store(tmp_path).get("kind", "a", lambda: (1, 2)) == [1, 2]
    assert Store(tmp_path).get("kind", "a", never) == [1, 2]
    assert Store(tmp_path).get("kind", "b", lambda: 3) == 3


def test_a_failed_step_leaves_no_result(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path).get("kind", "a", lambda: 1 / 0)
    assert Store(tmp_path).get("kind", "a", lambda: 4) == 4


def test_work_in_hand_is_passed_over_or_waited_for(tmp_path):
    started, release, reached = Event(), Event(), []

    def slow():
        started.set()
        return release.wait(60)

    store = Store(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(Store(tmp_path).get, "kind", "a", slow)
        assert started.wait(60)
        with store.unless_busy():
            reached.append(store.get("kind", "other", lambda: "free"))
            reached.append(store.get("kind", "a", never))
        waiting = pool.submit(store.get, "kind", "a", never)
        release.set()
        assert waiting.result() is True
    assert reached == ["free"]


def test_more_items_cost_only_their_own_parts(tmp_path):
    computed = []

    def sums(items):
        return Store(tmp_path, 2).get_parts(
            "sum", items, list, lambda part: computed.append(part) or sum(part)
        )

    assert sums([1, 2, 3, 4]) == [3, 7]
    assert sums([1, 2, 3, 4, 5]) == [3, 7, 5]
    assert computed == [[1, 2], [3, 4], [5]]


def test_two_workers_share_the_parts_out(tmp_path):
    both_busy, computed = Barrier(2, timeout=10), []

    def compute(part):
        both_busy.wait()
        computed.append(part)
        return part

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(Store(tmp_path, 1).get_parts, "part", "ab", str, compute) for _ in range(2)]
        assert [job.result() for job in jobs] == [["a", "b"]] * 2
    assert sorted(computed) == ["a", "b"]


def test_version_1_is_read(tmp_path):
    shutil.copytree(Path(__file__).parent / "fixtures" / "cache_v1", tmp_path, dirs_exist_ok=True)
    assert Store(tmp_path).get("probes", "a key", never) == [2.04, 2.06]


@pytest.mark.parametrize("damage", ["", "{}", '{"version": 1, "val'])
def test_a_damaged_result_is_named(tmp_path, damage):
    Store(tmp_path).get("kind", "a", lambda: 1)
    (path,) = tmp_path.glob("*.json")
    path.write_text(damage)
    with pytest.raises(InputError, match=path.name):
        Store(tmp_path).get("kind", "a", never)


def test_fingerprints_follow_content_and_not_names(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("weights")
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b")
    assert fingerprint("judge") == fingerprint("zoo:nrq/judge/model")
    folder = fingerprint(tmp_path)
    (tmp_path / "b").write_text("trained")
    assert fingerprint(tmp_path / "a") != fingerprint(tmp_path / "b")
    assert fingerprint(tmp_path) != folder
