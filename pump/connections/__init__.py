"""What the clients of brokers and of file servers share: TLS, proxies, keys and refused logins."""
