"""Unpacks the conda-forge packages of a lock file into a folder. It needs neither conda nor privileges."""

import argparse
import asyncio
import hashlib
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rattler import Channel, ChannelConfig, Client, Config
from rattler.package_streaming import download_to_path, extract


class DownloadError(Exception):
    pass


@dataclass(frozen=True)
class Package:
    sha256: str
    path: PurePosixPath

    @property
    def name(self) -> str:
        return self.path.name.rsplit("-", 2)[0]


def read_lock(lock: Path) -> list[Package]:
    rows = [line.split() for line in lock.read_text().splitlines() if line and not line.startswith("#")]
    return [Package(sha256, PurePosixPath(path)) for sha256, path in rows]


def channel_url() -> str:
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    config = ChannelConfig(alias.rstrip("/") + "/") if alias else ChannelConfig()
    return str(Channel("conda-forge", config).base_url)


def make_client() -> Client:
    """With the mirrors, proxies and credentials of pixi's configuration, and pip's certificates."""
    for variable in ("PIP_CERT", "REQUESTS_CA_BUNDLE"):
        if bundle := os.environ.get(variable):
            os.environ.setdefault("SSL_CERT_FILE", bundle)
    return Client.from_config(Config.load_from_default_locations("pixi"))


async def download(client: Client, package: Package, folder: Path) -> None:
    archive = folder / package.path.name
    try:
        await download_to_path(client, f"{channel_url()}{package.path}", archive)
    except Exception as error:
        raise DownloadError(
            f"cannot download {package.path} from conda-forge: {error}\n"
            "CONDA_CHANNEL_ALIAS names a mirror, and SSL_CERT_FILE its certificates."
        ) from error
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != package.sha256:
        raise DownloadError(f"{package.path} has the SHA-256 {found}, where {package.sha256} is expected")


def unpack(package: Package, archive: Path, tree: Path) -> None:
    extract(archive, tree)
    if (licenses := tree / "info/licenses").exists():
        shutil.copytree(licenses, tree / "licenses" / package.name, dirs_exist_ok=True)
    shutil.rmtree(tree / "info")


async def install(lock: Path, folder: Path) -> None:
    """The folder appears whole or not at all."""
    packages, client = read_lock(lock), make_client()
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    (tree := draft / "tree").mkdir(parents=True)
    try:
        for package in packages:
            await download(client, package, draft)
            unpack(package, draft / package.path.name, tree)
        shutil.rmtree(folder, ignore_errors=True)
        tree.rename(folder)
    finally:
        shutil.rmtree(draft)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lock", type=Path)
    parser.add_argument("folder", type=Path, help="is replaced")
    options = parser.parse_args()
    try:
        asyncio.run(install(options.lock, options.folder))
    except DownloadError as error:
        sys.exit(f"samebits: {error}")


if __name__ == "__main__":
    main()
