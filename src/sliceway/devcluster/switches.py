"""The variables that keep JAX, libtpu, Ray and cloud libraries away from metadata services and telemetry."""

from pathlib import Path
from types import MappingProxyType

# For libraries that can be redirected but not switched off: nothing can listen on port 0.
_NOWHERE = "127.0.0.1:0"

OFFLINE = MappingProxyType(
    {
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
        "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none",  # or Ray still reports that reports are off
        "GCSFS_NO_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": _NOWHERE,
        "GCE_METADATA_IP": _NOWHERE,
        "GCE_METADATA_ROOT": _NOWHERE,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
)


def make_home(home: Path) -> Path:
    """A HOME in which Ray's dashboard does not ask which cloud it is on. No variable does that."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return home
