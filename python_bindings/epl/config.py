"""Config values, checked against the compiler's table, and the environment that holds the current ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from . import _core, scope_state
from .errors import ConfigError


def _entries(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _entries(value, f"{key}.")
        else:
            yield key, str(value).lower() if isinstance(value, bool) else str(value)


class Config(Mapping[str, str]):
    """Every config key with its value, in canonical spelling. Takes dotted keys or nested groups."""

    def __init__(self, values: Mapping[str, object] | None = None) -> None:
        if values is not None and not isinstance(values, Mapping):
            raise ConfigError(f"a config is a mapping from keys to values, not a {type(values).__name__}")
        self._defaults = _core.config_defaults()
        self._given: dict[str, str] = {}
        for key, value in _entries(values.given if isinstance(values, Config) else values or {}):
            try:
                self._given[key] = _core.normalize_config_value(key, value)
            except ValueError as error:
                raise ConfigError(str(error)) from None

    @property
    def given(self) -> dict[str, str]:
        """The keys that were set. Only these are stored in an exported model."""
        return dict(self._given)

    def __getitem__(self, key: str) -> str:
        return self._given[key] if key in self._given else self._defaults[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._defaults)

    def __len__(self) -> int:
        return len(self._defaults)

    def __repr__(self) -> str:
        return f"epl.Config({self._given})"


@dataclass(frozen=True)
class Cluster:
    """What the config says about the devices. None leaves a choice to the compiler."""

    devices: int | None
    memory_limit: int | None
    spec: str | None
    colocate_split_and_replicate: bool


@dataclass
class Env:
    """What `init` set up."""

    config: Config = field(default_factory=Config)

    @property
    def cluster(self) -> Cluster:
        config = self.config
        devices, limit = (int(config[key]) if config[key] else None for key in ("devices", "cluster.memory_limit"))
        return Cluster(devices, limit, config["cluster.spec"] or None, config[scope_state.COLOCATE] == "true")

    @staticmethod
    def get() -> "Env":
        return _env


_env = Env()


def init(config: Mapping[str, object] | None = None) -> None:
    """Starts afresh with this config, and without scopes."""
    _env.config = Config(config)
    scope_state.reset(_env.cluster.colocate_split_and_replicate)
