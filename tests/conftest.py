import pytest
from hypothesis import HealthCheck, settings

from fusecheck.verification.base.errors import Unavailable
from fusecheck.verification.runtimes.pool import BACKENDS
from support import WORKER_STATE, runtime

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


QUICK = "test_layout", "test_judge", "test_obligations", "test_reference", "test_dedup", "test_utilities"


def pytest_collection_modifyitems(items):
    for item in items:
        needs_directml = "directml" in item.fixturenames or "directml" in item.name
        if item.path.stem in QUICK and not needs_directml:
            item.add_marker(pytest.mark.quick)


def pytest_sessionfinish():
    WORKER_STATE.close()


def present(name):
    try:
        return runtime(name).name
    except Unavailable as error:
        pytest.skip(f"{BACKENDS[name].title} was not certified. {error}")


@pytest.fixture(scope="session")
def directml():
    return present("directml")


@pytest.fixture(scope="session")
def webgpu():
    return present("webgpu")


@pytest.fixture(params=["cpu", "directml"])
def any_runtime(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("directml")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
