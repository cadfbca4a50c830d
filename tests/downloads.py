"""`python -m tests.downloads` fetches all that the tests need, which then run with no network."""

from sliceway.devcluster import binaries
from tests.kubelets import base_image, sandbox
from tests.support import helm

if __name__ == "__main__":
    binaries.find()
    for version in helm.VERSIONS:
        helm.find(version)
    if not sandbox.what_is_missing():
        base_image.fetch()
