"""A private certificate authority, and a certificate from it for 127.0.0.1 and localhost."""

import ssl

import trustme


class Certificates:
    """Clients trust the file `ca`; servers present `certificate` and `key`."""

    def __init__(self, directory):
        self.ca = directory / "ca.pem"
        self.certificate = directory / "certificate.pem"
        self.key = directory / "key.pem"
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1", "localhost")
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)

    def client_context(self):
        return ssl.create_default_context(cafile=self.ca)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context
