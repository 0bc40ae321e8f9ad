"""Tells a login, error or index page from the file that was asked for. No I/O."""

import codecs
import contextlib
import re
import zlib
from collections.abc import Sequence

from pump.announcement import Announcement

HEAD = 64 * 1024  # how much of a body is looked at
SHORT = 512  # bytes: a longer text with no markup is not just a message

HTML_TYPES = ("text/html", "application/xhtml+xml")
_HTML_NAME = re.compile(r"\.([sxpm]?html?|xht)(\.gz)?$", re.IGNORECASE)
_XML_NAME = re.compile(r"\.xml$", re.IGNORECASE)
_BINARY = "gri?b2?|bufr4?|nc4?|h5|hdf5?|gz|tgz|bz2|xz|zst|zip|tar|tiff?|png|jpe?g|gif|pdf|parquet"
_BINARY_NAME = re.compile(rf"\.({_BINARY})$", re.IGNORECASE)
_DATA_NAME = re.compile(rf"\.({_BINARY}|csv|tsv|(geo)?json)$", re.IGNORECASE)
_NOTICE_NAME = re.compile(r"(^|/)(index|log-?in|sign-?in|error|maintenance|[45]\d.)\.[^/]*$", re.IGNORECASE)

_MAY_BE_MARKUP = re.compile(rb"(\xef\xbb\xbf|\s)*<|\xff\xfe|\xfe\xff")
_PROLOGUE = re.compile(r"(?:[\s\ufeff]+|<!--.*?-->|<\?.*?>)*", re.DOTALL)
_FIRST_TAG = re.compile(r"<(?:!doctype\s+)?(?:[\w.-]+:)?([\w.-]+)(?=[\s>/])", re.IGNORECASE)
_PAGE_TAG = re.compile(r"<(!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE)
# A page may begin with any of these. XML data may too, so some count only in a body that is labelled HTML.
_HTML_TAGS = re.compile("head|body|title|meta|script|style|link|h[1-3]|center|div|p|br|form|iframe")
_WEAK_HTML_TAGS = re.compile("a|b|i|h[4-6]|hr|img|pre|span|font|strong|table|ul|main|section")
_XML_ERRORS = ("error", "errorresponse", "exceptionreport", "serviceexceptionreport")
_JSON_ERROR = re.compile(r'\{.*"(errors?|message|detail)"\s*:', re.DOTALL)
_HEADING = re.compile(r"<(?:title|h1)\b[^<>]*>([^<]{0,200})", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")
_NOTICE = re.compile(
    r"""([45]\d\d\W+)?(
        (internal\ )?(server\ )?error\s*($|[\d:!.-]) | ((page|file)\ )?not\ found
        | forbidden | unauthori[sz]ed
        | access\ denied | service\ (temporarily\ )?unavailable | bad\ (gateway|request) | gateway\ time-?out
        | too\ many\ requests | over\ rate\ limit | ((site|down\ for|under)\ )?maintenance\W*$
        | please\ (log|sign)\ ?in | (\w+\W+){0,3}(log|sign)\ ?in\W*$ | index\ of\ / | directory\ listing\ for
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def identify(head: bytes, names: Sequence[str], media_type: str, *, sized: bool) -> str:
    """Say what a body is if it cannot be the file, such as "an HTML page". Return "" if it can.

    `head` is the start of the body, `names` are the file's announced and local paths, and `sized` is
    whether the body has exactly the announced size. That is strong evidence but no proof: whoever
    measured the file may have been given the same page.
    """
    labelled = media_type in HTML_TYPES
    if not (labelled or len(head) <= SHORT or _MAY_BE_MARKUP.match(head)):
        return ""

    def named(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, names))

    text = _decode(head, labelled)
    prologue = _PROLOGUE.match(text)
    assert prologue
    body = text[prologue.end() :]
    tag = found[1].lower() if (found := _FIRST_TAG.match(body)) else ""
    if tag in _XML_ERRORS:
        return "" if sized and named(_XML_NAME) else "an XML error document"
    if _is_html(body, tag, labelled, is_xml="<?xml" in prologue[0] or named(_XML_NAME)):
        if named(_HTML_NAME):
            wanted = sized or named(_NOTICE_NAME) or not _is_notice(body)
        else:
            # A server with no labels, such as SFTP's, does not answer with pages of its own.
            wanted = sized and not named(_DATA_NAME) and not (media_type and _is_notice(body))
        return "" if wanted else "an HTML page"
    if len(head) <= SHORT and not sized:
        notice = _NOTICE.match(body)
        if (notice and labelled) or ((notice or _JSON_ERROR.match(body)) and named(_BINARY_NAME)):
            return "an error message"
    return ""


def is_announced_as_html(announcement: Announcement) -> bool:
    """Whether the publisher says that the file is HTML: in sr3's contentType, or a WIS2 link's type."""
    match announcement.extra:
        case {"contentType": str(label)} | {"links": [{"type": str(label)}, *_]}:
            return label.lower().startswith(HTML_TYPES)
    return False


def _decode(head: bytes, labelled: bool) -> str:
    if labelled and head.startswith(b"\x1f\x8b"):  # a compressed answer for a .gz name is not unpacked
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD)
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return head.decode("utf-16" if wide else "utf-8", errors="replace")


def _is_html(body: str, tag: str, labelled: bool, *, is_xml: bool) -> bool:
    if tag == "html" or (_HTML_TAGS.fullmatch(tag) and not is_xml):
        return True
    if not labelled:
        return False
    if tag and is_xml:
        return bool(_PAGE_TAG.search(body, 0, SHORT)) and bool(_HTML_TAGS.fullmatch(tag))
    # A script may print a warning before its page. A string in JSON may hold any markup.
    after_text = not body.startswith(("{", "[", "<")) and _PAGE_TAG.search(body, 0, SHORT)
    return bool(_WEAK_HTML_TAGS.fullmatch(tag) or after_text or body.startswith("<!--"))


def _is_notice(page: str) -> bool:
    """Whether a page's title, or with none its first words, are those of a login, error or index page."""
    headings = _HEADING.findall(page)[:2] or [_TAG.sub(" ", page[:SHORT])]
    return any(_NOTICE.match(" ".join(heading.split())) for heading in headings)
