from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.build.agreement import UnsolvableError, align_versions

RELEASES = st.fixed_dictionaries({name: st.sets(st.integers(1, 5), min_size=1) for name in "abc"})


@settings(derandomize=True, database=None, max_examples=80, deadline=None)
@given(RELEASES, RELEASES)
def test_finds_the_newest_common_version_or_names_the_package(x86, arm):
    def solve(caps):
        try:
            return {
                arch: {name: max(v for v in offered[name] if v <= caps.get(name, 5)) for name in offered}
                for arch, offered in {"x86_64": x86, "aarch64": arm}.items()
            }
        except ValueError:
            raise UnsolvableError from None

    solution, differing = align_versions(solve, lambda found: found, solve({}))
    assert differing == [name for name in "abc" if not x86[name] & arm[name]]
    for name in set("abc") - set(differing):
        assert solution["x86_64"][name] == solution["aarch64"][name] == max(x86[name] & arm[name])
