import gc
import os
import shutil
import signal
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from mctl.cli.wiring import open_project
from support import fork_server
from support.backends import EmulatedBackend, GpuBackend, require_gpu

# The same examples on every run and every machine, however loaded. MCTL_TEST_EXAMPLES=20000 is for hunting bugs.
settings.register_profile(
    "mctl",
    max_examples=int(os.environ.get("MCTL_TEST_EXAMPLES", "100")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("mctl")
# A recent Hypothesis would also draw constants from whichever of our modules earlier tests have loaded.
providers = sys.modules.get("hypothesis.internal.conjecture.providers")
if providers and "MCTL_TEST_EXAMPLES" not in os.environ:
    providers.is_local_module_file = lambda _: False


def pytest_configure():
    """Under nohup, or as a background job, signals are ignored. Children inherit that, but not a handler."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that runs kernels starts workers and compilers, and so is slow wherever it stands."""
    for item in items:
        if "backend" in item.fixturenames or item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not item.get_closest_marker("slow"))  # No core then idles while a long test ends.


def pytest_collection_finish():
    """Every library is loaded by now, and searching them for garbage again and again is a tenth of the run."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def forking():
    with fork_server.running() as variables:
        yield variables


@pytest.fixture(autouse=True)
def forked_processes(request, monkeypatch, forking):
    """A profiler or a sanitizer would watch only the stand-in, so nothing is forked on a GPU."""
    if not request.node.get_closest_marker("real_processes") and not request.node.get_closest_marker("gpu"):
        for name, value in forking.items():
            monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    """The processes of a parallel run share it."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if own.name.startswith("popen-") else own) / "cache"


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """`mktemp`, and a target's search for build files, list every folder beside a test's own. These are kept apart."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def private_home(monkeypatch, homes, cache_home):
    """No test reads the developer's settings, grants or key, and the openai client knows only a loopback address."""
    monkeypatch.setenv("XDG_CONFIG_HOME", tempfile.mkdtemp(dir=homes))
    monkeypatch.setenv("XDG_STATE_HOME", tempfile.mkdtemp(dir=homes))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    monkeypatch.setenv("MCTL_CONTROLS_RELEASES", "http://127.0.0.1:9")
    for name in ("OPENAI_API_KEY", "MAKELEVEL", "MAKEFLAGS"):  # Under `make test`, a target's make would print more.
        monkeypatch.delenv(name, raising=False)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):  # MCTL_PYTHON stays, so that the tests can try another Triton.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")


@pytest.fixture(autouse=True)
def no_waiting_notice(monkeypatch):
    """On a loaded machine, importing the openai client alone can take long enough for one."""
    monkeypatch.setattr("mctl.agent.llm.exchange.FIRST_WAIT_SECONDS", 600.0)


@pytest.fixture
def no_gpu(monkeypatch):
    """The same test then holds on a machine that has one."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def project(tmp_path):
    return open_project(tmp_path)


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    """Each test runs on a GPU where there is one, and on the emulated driver where there is a host compiler."""
    if request.param == "gpu":
        require_gpu()
        return GpuBackend()
    if not shutil.which("g++"):
        pytest.skip("the emulated driver needs g++")
    return EmulatedBackend()
