"""What pump expects of each kind of adapter, as pytest classes. They need pytest and pytest-asyncio.

Subclass one under a name that starts with `Test`, and give it the fixture that its docstring asks for.
"""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("brokers", "flows", "transfers")))

from pump.testing.contracts.brokers import BrokerContract  # noqa: E402
from pump.testing.contracts.flows import DestinationContract, SourceContract  # noqa: E402
from pump.testing.contracts.transfers import TransferContract  # noqa: E402

__all__ = ["BrokerContract", "DestinationContract", "SourceContract", "TransferContract"]
