"""Version 2's files are told from sr3's, and get that version's defaults."""

import tomllib

import pytest
from click.testing import CliRunner

from pump.cli import main

BROKER = "broker amqps://example.org/\n"
MASKS = "subtopic a.#\ndirectory /data\naccept .*TMP.*\n"
NAMED = f"{BROKER}queue_name q_anonymous.sr_subscribe.model.myorg\n{MASKS}"


def topics_and_masks(flow):
    return flow["source"][0]["topics"], [mask["accept"] for mask in flow["mask"]]


AS_V2, AS_V3 = (["v02.post.a.#"], ["^.*TMP.*"]), (["v03.a.#"], ["^.*TMP.*", ".*"])


def test_a_file_in_version_2s_tree_has_its_defaults(home):
    assert topics_and_masks(home.convert(BROKER + MASKS, tree="sarra")) == AS_V2
    assert "--v" not in home.notes


def test_a_file_that_names_a_program_of_version_2_has_its_defaults(home):
    assert topics_and_masks(home.convert(NAMED)) == AS_V2
    assert "To do or check: taken for version 2, since it names sr_subscribe" in home.notes


@pytest.mark.parametrize("text", ["# sr_subscribe start it\n", "queueName q_usr_post # not sr_post\n"])
def test_a_comment_or_a_longer_word_names_no_program(home, text):
    assert topics_and_masks(home.convert(BROKER + text + MASKS)) == AS_V3


def test_sr3s_sarra_component_is_not_version_2s_tree(home):
    assert topics_and_masks(home.convert(BROKER + MASKS, "sarra")) == AS_V3


def test_old_spellings_alone_get_the_first_note(home):
    assert topics_and_masks(home.convert(f"{BROKER}colour blue\nqueue_name q\n{MASKS}")) == AS_V3
    assert "To do or check: taken for sr3, though queue_name is from version 2" in home.notes


@pytest.mark.parametrize(
    ("flag", "text", "expected"), [("--v2", BROKER + MASKS, AS_V2), ("--v3", NAMED, AS_V3)], ids=["v2", "v3"]
)
def test_the_flags_decide(home, flag, text, expected):
    printed = CliRunner().invoke(main, ["import", flag, str(home.write("subscribe/a.conf", text))]).stdout
    assert topics_and_masks(tomllib.loads(printed)["flow"][0]) == expected
    assert "taken for" not in printed


def test_a_subscriber_without_masks_takes_nothing_and_says_so(home):
    assert home.convert(f"{BROKER}directory /data", tree="sarra")["accept_unmatched"] is False
    assert "this flow takes nothing" in home.notes


def test_values_are_read_as_version_2_reads_them(home):
    flow = home.convert(
        "broker amqp://me@a\nqueue_name q_${BROKER_USER}.${PROGRAM}\nexpire 10M\nevents created|deleted\n"
        "directory /data/${YYYYMMDD}/${0}/${SOURCE} ignored\naccept .*/(a)/(b)",
        tree="sarra",
    )
    source = flow["source"][0]
    assert (source["exchange"], source["queue"], source["expire"]) == ("xpublic", "q_me.sr_subscribe", "10m")
    assert flow["directory"] == "/data/{now.utc:%Y%m%d}/{1}/{source}"
    assert flow["operations"] == ["create", "remove", "rename"]


@pytest.mark.parametrize(("tree", "path"), [("sarra", "//feeds"), ("sr3", "/feeds")])
def test_a_virtual_host_keeps_its_slash_in_version_2(home, tree, path):
    home.convert(f"broker amqp://a/feeds\n{MASKS}", tree=tree)
    assert home.settings.flow[0].source[0].url.path == path


def test_a_random_queue_name_is_found_in_version_2s_cache(home):
    home.write("../../.cache/sarra/subscribe/case/sr_subscribe.case.anonymous.qname", "q_anonymous.12.34")
    assert home.convert(BROKER + MASKS, tree="sarra")["source"][0]["queue"] == "q_anonymous.12.34"


def test_a_components_defaults_and_wildcard_includes_are_read(home):
    home.write("subscribe.conf", BROKER, "sarra")
    home.write("subscribe/b.inc", "accept .*b", "sarra")
    home.write("subscribe/a.inc", "accept .*a", "sarra")
    flow = home.convert("directory /data\ninclude *.inc", tree="sarra")
    assert topics_and_masks(flow) == (["v02.post.#"], ["^.*a", "^.*b"])


@pytest.mark.parametrize(
    ("component", "lines", "output"),
    [
        ("sarra", "exchange xs\ndirectory /www", ("xpublic", "v02", "v02.post")),
        ("shovel", "exchange xs\npost_broker amqp://me@b", ("xs", "v02", "v02.post")),
        ("watch", "path /www\npost_topic_prefix v03.post", ("xs_me", "v03", "v03.post")),
        ("watch", "path /www\npost_exchange xs\npost_exchange_suffix 2", ("xs", "v02", "v02.post")),
    ],
)
def test_outputs_have_version_2s_exchange_and_format(home, component, lines, output):
    [publish] = home.convert(f"broker amqp://me@a\n{lines}", component, "sarra")["publish"]
    assert (publish["exchange"], publish["format"], publish["topic_prefix"]) == output


def test_a_file_that_sr3_has_run_is_sr3s_though_it_has_kept_its_old_queue(home):
    (home.path / ".cache/sr3/subscribe/case").mkdir(parents=True)
    flow = home.convert(
        "broker amqps://example.org/\nqueue_name q_anonymous.sr_subscribe.obs\nsubtopic obs.#"
    )
    assert flow["source"][0]["topics"] == ["v03.obs.#"]
    assert "version 2" not in home.notes
