"""A throwaway Request Tracker 5 on loopback: Debian's package, on SQLite, sending no mail.

    with RequestTracker(directory) as rt:
        httpx.get(f"{rt.api_url}/rt", headers={"Authorization": f"token {rt.token}"})

The token is that of RT's user ``root``, whose password is ``password``.
"""

import http.client
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path

from streamapp.errors import SetupError
from streamapp.stack import ports, processes
from streamapp.stack.processes import Command
from tests.support import debian
from tests.support.debian import Unavailable as Unavailable

# dbconfig-no-thanks and msmtp-mta keep apt from setting up a database and a mail daemon.
PACKAGES = ["request-tracker5", "rt5-db-sqlite", "rt5-standalone", "dbconfig-no-thanks"]
MAILER = "msmtp-mta"
SHARE = Path("/usr/share/request-tracker5")
START_TIMEOUT = 120

_SETTINGS = """
use File::Basename ();
my $home = File::Basename::dirname($ENV{RT_SITE_CONFIG});
($RT::VarPath, $RT::MasonDataDir, $RT::MasonSessionDir) = ($home, "$home/mason", "$home/sessions");
Set($DatabaseType, 'SQLite');
Set($DatabaseName, "$home/rt.sqlite");
Set($rtname, 'streamapp');
Set($Organization, 'example.invalid');
Set($Timezone, $ENV{TEST_RT_TIMEZONE});
Set($WebDomain, '127.0.0.1');
Set($WebPort, $ENV{TEST_RT_PORT});
Set($WebPath, '');
Set($LogToSTDERR, 'warning');
Set($LogToSyslog, undef);
Set($MailCommand, sub { 1 });
Set(%GnuPG, Enable => 0);
Set(%SMIME, Enable => 0);
Set($BcryptCost, 4);  # The token is hashed on every request.
"""

# The REST interface cannot issue tokens.
_ISSUE_TOKEN = """
use RT::AuthToken;
my $root = RT::User->new(RT->SystemUser);
$root->Load('root');
my @result = RT::AuthToken->new(RT->SystemUser)->Create(Owner => $root->Id, Description => 'tests');
$result[0] or die $result[1];
print "\\n$result[2]";
"""


def install():
    """Make sure that the packages are installed, or raise ``Unavailable``."""
    packages = PACKAGES if shutil.which("/usr/sbin/sendmail") else [*PACKAGES, MAILER]
    debian.ensure("Request Tracker", packages, _installed)


def _installed():
    with suppress(SetupError):
        states = Command(["dpkg-query", "-W", "-f=${db:Status-Status} ", *PACKAGES[:3]]).run()
        return set(states.split()) == {"installed"}
    return False


class RequestTracker:
    """After ``stop``, ``start`` brings back the same tickets, port and token.

    ``settings`` is more Perl for the site's configuration.
    """

    def __init__(self, directory, *, workers=4, timezone="UTC", settings=""):
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = ports.free_port()
        self.url = f"http://{ports.HOST}:{self.port}"
        self.api_url = f"{self.url}/REST/2.0"
        self._workers = workers
        self._settings = settings
        self._process = None
        self._env = {
            "RT_SITE_CONFIG": str(self.directory / "site.pm"),
            "RT_SITE_CONFIG_DIR": str(self.directory / "site.d"),  # Empty, unlike the system's.
            "TEST_RT_PORT": str(self.port),
            "TEST_RT_TIMEZONE": timezone,
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def token(self):
        return (self.directory / "token").read_text()

    def start(self):
        if self._process and self._process.find():
            return
        install()
        self._set_up()
        log = self.directory / "server.log"
        server = [SHARE / "libexec/rt-server", "--server", "Starlet", "--host", ports.HOST]
        server += ["--port", str(self.port), "--max-workers", str(self._workers)]
        self._process = self._command(*server, "--max-reqs-per-child", "1000000").spawn(log)
        deadline = time.monotonic() + START_TIMEOUT
        try:
            while not self._serves():
                if not self._process.find() or time.monotonic() > deadline:
                    ending = processes.tail(log.read_text(errors="replace"))
                    raise SetupError(f"Request Tracker did not start. Its log ends:\n{ending}")
                time.sleep(0.1)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self._process:
            processes.kill([self._process])
            self._process = None

    def perl(self, code):
        """Run Perl with RT's library loaded, for what REST cannot do. Returns the output."""
        return self._command("/usr/bin/perl", f"-I{SHARE}/lib", "-MRT=-init", "-e", code).run()

    def _set_up(self):
        for name in ("site.d", "mason", "sessions"):
            (self.directory / name).mkdir(exist_ok=True)
        (self.directory / "site.pm").write_text(f"{_SETTINGS}{self._settings}\n1;\n")
        token = self.directory / "token"
        if not token.exists():
            (self.directory / "rt.sqlite").unlink(missing_ok=True)
            setup = ["/usr/sbin/rt-setup-database-5", "--action", "init", "--dba-password", ""]
            self._command(*setup).run()
            token.write_text(self.perl(_ISSUE_TOKEN).split()[-1])

    def _command(self, *arguments):
        return Command(arguments, self.directory, self._env)

    def _serves(self):
        connection = http.client.HTTPConnection(ports.HOST, self.port, timeout=30)
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request(
                "GET", "/REST/2.0/rt", None, {"Authorization": f"token {self.token}"}
            )
            return connection.getresponse().status == 200
        return False
