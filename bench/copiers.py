"""Commands that copy a workload's files and end: the fastest program for each raw job, and pump on a tree.

Each returns its arguments. It runs in `home`, and copies to `home / "data"`, or else to `target`.
"""

from tests.servers.base import HOST, program
from tests.support.process import PUMP


def _list_file(home, lines):
    (home / "files.txt").write_text("".join(f"{line}\n" for line in lines))
    return home / "files.txt"


def curl(stage, home, target):
    base = stage.feed.base_url
    lines = (f'url = "{base}{file.rel_path}"\noutput = "data/{file.rel_path}"' for file in stage.files)
    options = ["-q", "--parallel", "--silent", "--fail", "--create-dirs", "--cacert", stage.nginx.tls.ca]
    return [program("curl"), *options, "--config", _list_file(home, lines)]


def aria2c(stage, home, target):
    [file] = stage.files
    options = ["--no-conf", "-x8", "-s8", f"--ca-certificate={stage.nginx.tls.ca}", "--quiet"]
    return [program("aria2c"), *options, f"--out=data/{file.rel_path}", stage.feed.base_url + file.rel_path]


def lftp(stage, home, target):
    ftp = stage.vsftpd
    script = f"set ftp:ssl-allow no; open -u {ftp.user},{ftp.password} ftp://{HOST}:{ftp.port}"
    return [program("lftp"), "--norc", "-c", f"{script}; mirror -P 16 {ftp.directory}/obs data/obs"]


def rclone(stage, home, target):
    workload = stage.workload
    command = [program("rclone"), "copy", "--config=", "--transfers=16"]
    if ssh := stage.openssh:
        command += [f"--sftp-host={HOST}", f"--sftp-port={stage.ssh_port}", f"--sftp-user={ssh.user}"]
        command += [f"--sftp-key-file={ssh.key}", f"--sftp-known-hosts-file={ssh.known_hosts}"]
        command += ["--sftp-disable-hashcheck", "--sftp-shell-type=none"]
    if "s3" in (workload.origin, workload.destination):
        s3 = stage.servers.s3
        command += ["--s3-provider=Other", f"--s3-endpoint={s3.endpoint}", "--s3-no-check-bucket"]
        command += [f"--s3-access-key-id={s3.access_key}", f"--s3-secret-access-key={s3.secret_key}"]
    match workload.origin:
        case "https":
            command += [f"--http-url={stage.feed.base_url}", f"--ca-cert={stage.nginx.tls.ca}", ":http:obs"]
        case "sftp":
            command += [f":sftp:{stage.feed.directory}/obs"]
        case "s3":
            command += [f":s3:{stage.bucket.name}/obs"]
        case "tree":
            command += [stage.feed.directory / "obs"]
    return [*command, f"{target.for_rclone}/obs" if target else "data/obs"]


def pump(stage, home, target):
    """Default settings, on a watched tree."""
    settings = ['state = "state"', *stage.pump_remote, "[[flow]]", 'name = "bench"']
    settings += ["download = false" if target else 'directory = "data"']
    settings += ["[[flow.source]]", f'watch = "{stage.feed.directory}"']
    settings += ["[[flow.send]]", f'url = "{target.url}"'] if target else []
    (home / "settings.toml").write_text("\n".join(settings) + "\n")
    return [*PUMP, "run", "--drain", home / "settings.toml"]


COPIERS = {"curl": curl, "aria2c": aria2c, "lftp": lftp, "rclone": rclone, "pump": pump}
