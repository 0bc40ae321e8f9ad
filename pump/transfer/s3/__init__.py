"""s3://bucket/key, on Amazon or a compatible server.

All requests go over pump's own HTTP connections, so each counts against `rate`, and no redirect is
followed unchecked.
"""

from pump.transfer.s3.client import S3Client

__all__ = ["S3Client"]
