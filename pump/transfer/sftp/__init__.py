"""SFTP. A small file costs three round trips, and many files are under way on one connection."""

from pump.transfer.sftp.client import SftpClient

__all__ = ["SftpClient"]
