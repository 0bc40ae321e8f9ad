"""SFTP. A small file takes two round trips to fetch and three to send, and many share one connection."""

from pump.transfer.sftp.client import SftpClient

__all__ = ["SftpClient"]
