import pytest

from tunery.client.compiled import CompiledPrimitive


@pytest.fixture
def optimize(client):
    """Swaps in untuned kernels whatever their speed: on a processor, PyTorch's would always win."""
    import tunery.torch

    def run(model, example, **options):
        options = {"client": client, "budget": 0, "only_faster": False, **options}
        return tunery.torch.optimize(model, example, **options)

    return run


@pytest.fixture
def calls(monkeypatch):
    """The problems that Tunery's primitives have been called for."""
    seen, call = [], CompiledPrimitive.__call__

    def record(self, /, **arguments):
        seen.append(self.problem)
        return call(self, **arguments)

    monkeypatch.setattr(CompiledPrimitive, "__call__", record)
    return seen


@pytest.fixture(scope="session")
def client(private_home):
    from tunery import Client

    with Client() as client:
        yield client
