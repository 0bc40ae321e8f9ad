"""An nginx with a limit on each client's connections or requests."""

from tests.servers.nginx import Nginx


class LimitedNginx(Nginx):
    """Allows so many `connections` at 100 kB/s each, or a `rate` of requests. It refuses with `status`."""

    def __init__(self, *, connections=0, rate=0, burst=5, status=503):
        if connections:
            self._zone = "limit_conn_zone $binary_remote_addr zone=z:1m;"
            slowly = "limit_rate 100k; sendfile off; output_buffers 1 8k;"
            super().__init__(f"limit_conn z {connections}; limit_conn_status {status}; {slowly}")
        else:
            self._zone = f"limit_req_zone $binary_remote_addr zone=z:1m rate={rate}r/s;"
            super().__init__(f"limit_req zone=z burst={burst} nodelay; limit_req_status {status};")

    def _configuration(self):
        return super()._configuration().replace("http {", f"http {{ {self._zone}", 1)
