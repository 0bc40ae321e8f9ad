import gzip

import pytest

from pump.flow.download.pages import identify

PAGE = b"<html><body>Back soon</body></html>"
HTML, BYTES = "text/html", "application/octet-stream"
S3_ERROR = b'<?xml version="1.0"?>\n<Error><Code>SlowDown</Code></Error>'
LOGIN = b"<!doctype html><title>Earth Login</title>"


@pytest.mark.parametrize(
    ("name", "label", "body", "sized"),
    [
        ("a.grib2", HTML, PAGE, False),
        ("a.grib2", HTML, PAGE, True),
        ("a", BYTES, PAGE, False),
        ("a", HTML, LOGIN, True),
        ("a.csv", "", b"\xef\xbb\xbf\r\n <!-- a > b -->\n<!DOCTYPE HTML PUBLIC 'x'>" + PAGE, False),
        ("a.csv", "", b" " * 9000 + PAGE, False),
        ("a.csv", "", PAGE.decode().encode("utf-16"), False),
        ("a.xml", "text/xml", b'<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml">', False),
        ("a.txt", "text/plain", b"<H1>Sorry</H1>", False),
        ("a.txt", HTML, b"<pre><a href='b'>b</a></pre>", False),
        ("a.txt", HTML, b"Warning: no database\n" + PAGE, False),
        ("a.txt", HTML, b"Service Unavailable", False),
        ("a.gz", HTML, gzip.compress(PAGE, mtime=0), False),
        ("a.xml", "application/xml", S3_ERROR, False),
        ("a.nc", "", b"<ows:ExceptionReport xmlns:ows='x'/>", False),
        ("a.nc", "application/json", b'{"error": "quota"}', False),
        ("a.html", HTML, LOGIN, False),
        ("a.html", HTML, b"<html><head><title>503 Service Unavailable</title>", False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_page_is_not_the_file(name, label, body, sized):
    assert identify(body, [name], label, sized=sized)


@pytest.mark.parametrize(
    ("name", "label", "body", "sized"),
    [
        ("a.html", HTML, PAGE, False),
        ("a.HTM", HTML, b"<title>Error analysis</title><h1>Index of refraction</h1>", False),
        ("a.html", HTML, LOGIN, True),
        ("a.html.gz", HTML, gzip.compress(PAGE, mtime=0), False),
        ("site/login.html", HTML, LOGIN, False),
        ("account.php", "", LOGIN, True),
        ("bulletin", "", PAGE, True),
        ("a.csv", HTML, b"station,error\nCYVR,<b>1</b>\n", False),
        ("a.grib2", HTML, b"GRIB\0\0\xff", False),
        ("a.gz", HTML, gzip.compress(b"1,2\n", mtime=0), False),
        ("a.json", HTML, b'{"error": null, "text": "<html> <body>"}', False),
        ("a.xml", HTML, b'<?xml version="1.0"?><table><body>1</body></table>', False),
        ("a.xml", "text/xml", b"<meta><html/></meta>", False),
        ("a.xml", "text/xml", S3_ERROR, True),
        ("a.svg", HTML, b'<!DOCTYPE svg PUBLIC "x"><svg><title>Login</title></svg>', False),
        ("a.log", "text/plain", b"Error: the gauge froze", False),
        ("a", HTML, b"", False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_data_and_wanted_pages_are_the_file(name, label, body, sized):
    assert not identify(body, [name], label, sized=sized)
