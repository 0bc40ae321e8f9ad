import pytest

from pump.config.endpoint import hide_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("got https://me:SECRET@host/a?sig=SECRET and more", "got https://me@host/a and more"),
        ("cannot open 'https://host/a?SECRET'", "cannot open 'https://host/a'"),
        ("https://host/a?name=o'SECRET&b=SECRET", "https://host/a"),
        ("https://host:8080?mail=SECRET@SECRET", "https://host:8080"),
        ('{"retrievePath": "a?sig=SECRET", "size": "many"}', '{"retrievePath": "a", "size": "many"}'),
        ('{"retrievePath":"a?SECRET and SECRET"}', '{"retrievePath":"a"}'),
        ('{"href": "a?SECRET', '{"href": "a'),
        (r'{"baseUrl": "https:\/\/me:SECRET@host\/?SECRET"}', r'{"baseUrl": "https:\/\/me@host\/"}'),
        (r'{"relPath": "a\u003fb\u003dSECRET\u0026c=SECRET"}', '{"relPath": "a"}'),
        (r'"{\"relPath\": \"a?sig=SECRET\"}"', r'"{\"relPath\": \"a\"}"'),
        ("20250131.5 https://host/ a/b?flag&sig=SECRET", "20250131.5 https://host/ a/b"),
        ("{'retPath': 'a?X-Amz-Signature=SECRET'}", "{'retPath': 'a'}"),
    ],
)
def test_no_password_and_no_query_is_shown(text, shown):
    assert hide_secrets(text) == shown


@pytest.mark.parametrize("text", ['(did you mean "mirror"?)', r"(?P<a>\d+?)_(?P=a)(?=x)s?\.csv", "what? a=b"])
def test_other_question_marks_stay(text):
    assert hide_secrets(text) == text
