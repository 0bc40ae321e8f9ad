"""The tasks in an XML file of the Data Exchange Server as settings, headed by all that did not carry over."""

import codecs
import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from pydantic import ValidationError

from pump.config import loader
from pump.config.tasks import Task
from pump.config.template import Template
from pump.errors import SettingsError
from pump.importer.writer import Table, comment, table_lines

_FIELDS = {
    "BASEPATH": "{base_path}",
    "AOI": "{aoi}",
    "PROCESSOR": "{processor}",
    "CWD": "{base_path}/{aoi}/{processor}",
    "FILE": "{path}",
    "YEAR": "{date:%Y}",
    "MONTH": "{date:%m}",
    "DAY": "{date:%d}",
}
_VARIABLE = re.compile(rf"\$({'|'.join(_FIELDS)}|STAMPS_PATH)")
_BUILT_IN = {"edu.eurac.distributionserver.tasks.generic.FileRename": "rename"}
_NOTIFY = {"onerror": "error", "onsuccess": "success", "true": "always", "always": "always", "false": "never"}
_OFF = ("no", "false", "0", "off")
_READ = ("command", "parameter", "filetype", "producttype", "email", "notifyemail")
_DATES = ("startdate", "sartdate", "stopdate")  # the second is how its manual spells the first
_INSTEAD = {
    "distribution": "write a [[flow]] with a watch source and a [[flow.send]]",
    "download": "write a [[flow]] with a poll source",
    "datacleaner": 'write a task with plugin = "cleanup"',
    "runontrigger": "start the task with after, a schedule or `pump task run`",
    **dict.fromkeys(_DATES, "start the task with a schedule or `pump backfill`"),
    "md5filter": "pump takes a file whether or not it has an .md5 beside it",
}


def is_xml(file: Path) -> bool:
    return file.suffix.lower() == ".xml"


def convert(file: Path, base_path: str | None = None) -> str:
    """The text of a settings file. Raise SettingsError, with file and cause, if there can be none."""
    conversion = _Conversion(file, base_path)
    conversion.walk(_read(file), "", file.name.partition(".")[0], active=True)
    if not conversion.tasks:
        raise SettingsError(f"{file}: there is no <Task> that pump can run. " + "; ".join(conversion.notes))
    return "\n".join([*conversion.lines(), ""])


def _read(file: Path) -> Element:
    """The file's elements under one root, since an excerpt may have several."""
    try:
        data = file.read_bytes()
        declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""", data)
        utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if utf16 else declared[1].decode() if declared else "utf-8-sig")
        # With the document type goes any entity that it defines, so none is ever expanded.
        text = re.sub(r"<\?xml\s[^>]*\?>|<!DOCTYPE[^>[]*>", lambda found: "\n" * found[0].count("\n"), text)
        return fromstring(f"<file>{text}</file>")
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    except (ParseError, LookupError, UnicodeError) as error:
        raise SettingsError(f"{file} is not valid XML: {error}") from None


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _texts(element: Element, tag: str) -> list[str]:
    return [(child.text or "").strip() for child in element if _tag(child).lower() == tag]


def _attributes(element: Element) -> dict[str, str]:
    return {name.lower(): value.strip() for name, value in element.attrib.items()}


def _waits(task: Element) -> bool:
    """Whether it runs only on a trigger or between dates, so that running it every minute would be wrong."""
    values = (text for tag in ("runontrigger", *_DATES) for text in _texts(task, tag))
    return any(text and text.lower() not in _OFF for text in values)


class _Conversion:
    """The tasks of one file, and the notes on them."""

    def __init__(self, file: Path, base_path: str | None) -> None:
        self._file = file
        self._base_path = base_path
        self._variables: set[str] = set()
        self.tasks: list[Table] = []
        self.notes: list[str] = []

    def walk(self, parent: Element, aoi: str, processor: str, *, active: bool) -> None:
        serial, previous = _tag(parent).lower() == "taskgroup" and "parallel" not in _lower_values(parent), ""
        for element in parent:
            tag, attributes = _tag(element).lower(), _attributes(element)
            name, on = attributes.get("name", ""), active and attributes.get("active", "").lower() not in _OFF
            if tag == "task":
                if task := self._task(element, aoi, processor, previous if serial else "", active=on):
                    self.tasks.append(task)
                    previous = task["name"] if on else previous
            elif tag == "aoi" or any(_tag(inner).lower() == "task" for inner in element.iter()):
                if tag == "taskgroup" and serial:
                    self.notes.append(f"<TaskGroup> {name} does not wait for its turn in the group around it")
                own = name if name and tag.startswith("processor") else processor
                self.walk(element, name if tag == "aoi" else aoi, own, active=on)
            else:
                what = f"<{_tag(element)}> {name}".strip()
                self.notes.append(f"{what} is left out: {_INSTEAD.get(tag, 'pump does not know it')}")

    def _task(self, element: Element, aoi: str, processor: str, after: str, *, active: bool) -> Table | None:
        attributes = _attributes(element)
        name = self._unique(attributes.get("name", "task"), aoi)
        notes = [
            f"its {each} is left out"
            for each in sorted(attributes.keys() - {"name", "type", "active", "priority"})
        ]
        known = {"AOI": re.escape(aoi), "PROCESSOR": re.escape(processor)}
        pattern = next(filter(None, _texts(element, "filetype") + _texts(element, "producttype")), "")
        pattern = _VARIABLE.sub(lambda found: known.get(found[1]) or found[0], pattern)
        notes += [
            f"${name} has no value in a pattern, so no file matches" for name in _VARIABLE.findall(pattern)
        ]
        # A lone task of an excerpt has no directory of its own.
        folder = "".join(f"{re.escape(part)}/" for part in (aoi, processor)) if aoi else ""
        task: Table = {"name": name, **self._program(element, notes, per_file=bool(pattern))}
        task |= {"base_path": self._base_path or ".", "aoi": aoi or None, "processor": processor}
        start = f"^{folder}" if folder else "(?:^|/)"
        task["match"] = f"{start}(?=[^/]*$)(?:{pattern})$" if pattern else None
        if after:
            task["after"] = (f"{after}:success",)
        elif not _waits(element):
            task |= {"schedule": "* * * * *", "catch_up": "0s"}
        task |= {
            "priority": attributes.get("priority"),
            "ok_exit_codes": (1,),
            "active": None if active else False,
        }
        if "plugin" in task:
            del task["ok_exit_codes"]
        task["email"] = tuple(re.findall(r"[^\s,;]+", " ".join(_texts(element, "email")))) or None
        for value in _texts(element, "notifyemail"):
            task["notify"] = _NOTIFY.get(value.lower())
            notes += [] if task["notify"] else [f'<NotifyEmail> "{value}" is unknown: errors are mailed']
        options = self._options(element, task, notes)
        text = "\n".join(table_lines(task | {"options": options or None}))
        try:
            Task.model_validate(table := tomllib.loads(text))
        except ValidationError as error:
            self.notes.append(loader.describe(error, table, f"task {name} is left out"))
            return None
        self.notes += [f"task {name}: {note}" for note in notes]
        return {"name": name, "text": text}

    def _unique(self, name: str, aoi: str) -> str:
        taken, name = {task["name"] for task in self.tasks}, re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")
        candidates = (
            name,
            f"{name}_{re.sub(r'[^A-Za-z0-9]+', '_', aoi)}",
            *(f"{name}_{n}" for n in range(2, len(taken) + 3)),
        )
        return next(each for each in candidates if each not in taken)

    def _program(self, element: Element, notes: list[str], *, per_file: bool) -> Table:
        command, words = " ".join(_texts(element, "command")), _texts(element, "parameter")
        if "class" in (_attributes(element).get("type", "").lower(), command.lower()):
            name, *words = words or [""]
            program: Table = {"plugin": _BUILT_IN[name]} if name in _BUILT_IN else {"java": name}
            per_file = False
        else:
            try:
                start = shlex.split(command)
            except ValueError:
                start = [command]
            # An interpreter must get its script before the three values that every script gets.
            if not start or re.fullmatch(r"(.*/)?(perl|python[\d.]*|\w{0,2}sh|ruby|Rscript|php)", start[-1]):
                options = next((n for n, word in enumerate(words) if not word.startswith("-")), len(words))
                start, words = start + words[: options + 1], words[options + 1 :]
            program = {"script": tuple(self._word(word, notes, per_file) for word in start)}
        return program | {"parameters": tuple(self._word(word, notes, per_file) for word in words) or None}

    def _word(self, text: str, notes: list[str], per_file: bool) -> str:
        def field(found: re.Match[str]) -> str:
            if found[1] in _FIELDS and (per_file or found[1] != "FILE"):
                return _FIELDS[found[1]]
            notes.append(f"{found[0]} has no value here, and is passed on as it is written")
            return found[0]

        return _VARIABLE.sub(field, Template.escape(self._reference(text)))

    def _reference(self, text: str) -> str:
        if re.fullmatch(r"@[\w.-]+", text):
            self._variables.add(text[1:])
        elif text.startswith("@@"):
            text = f"@{text}"
        if "${" in text:
            self.notes.append(f'"{text}": pump fills ${{NAME}} from its environment')
        return text

    def _options(self, element: Element, task: Table, notes: list[str]) -> dict[str, str]:
        known = {"BASEPATH": self._base_path, "AOI": task["aoi"], "PROCESSOR": task["processor"]}
        known["CWD"] = "/".join(map(str, known.values())) if all(known.values()) else None
        options = {}
        for child in (child for child in element if _tag(child).lower() not in _READ):
            tag = _tag(child)
            if tag.lower() in _INSTEAD or len(child) or "script" in task:
                notes.append(f"<{tag}> is left out: {_INSTEAD.get(tag.lower(), 'it is no text for a class')}")
                continue
            if tag in options:
                notes.append(f"only the last <{tag}> is kept")
            text = _VARIABLE.sub(lambda found: known.get(found[1]) or found[0], (child.text or "").strip())
            notes += [f"${name} in <{tag}> is passed on as it is written" for name in _VARIABLE.findall(text)]
            options[tag] = self._reference(text)
        return options

    def lines(self) -> Iterator[str]:
        notes = list(self.notes)
        variables = {name: f"${{{re.sub(r'[^A-Za-z0-9_]', '_', name)}}}" for name in sorted(self._variables)}
        if variables:
            notes.append(
                f"the file has no value for {', '.join(variables)}: "
                "write them into [vars], or set them in the environment"
            )
        if not self._base_path:
            notes.append("set each base_path to the BASE_PATH in DES's .ini file, or import with --base-path")
        if any("\njava = " in task["text"] for task in self.tasks):
            notes.append("put the jars, and DES's own, into a folder named plugins beside this file")
        if any("\nemail = " in task["text"] for task in self.tasks):
            notes.append("mail goes to the server on localhost, unless [notices] has another smtp")
        if any("\nmatch = " in task["text"] for task in self.tasks):
            notes.append(
                "stamps and .md5 files are not read: each matching file is taken once, so move away those "
                "that are done, and have new ones written under another name"
            )
        yield from comment(f"Imported from the Data Exchange Server's {self._file}.")
        yield from ("#", "# To do or check:") if notes else ()
        for note in dict.fromkeys(notes):
            yield from comment(note, "  ")
        if variables:
            yield from ("", "[vars]", *table_lines(variables))
        for task in self.tasks:
            yield from ("", "[[task]]", task["text"])


def _lower_values(element: Element) -> list[str]:
    return [value.lower() for name, value in _attributes(element).items() if name != "name"]
