"""A throwaway Znuny 6.5 on loopback: Debian's otrs2, unpacked, with the shipped web service.

    with start_znuny(directory, postgres_url) as server:
        server.call("TicketSearch", Title="*link*")

It has no pages for agents, runs no daemon and sends no mail. The agent ``ACCOUNT`` has the rights
that the manual names on the group ``alarms``, and ``PERSON`` has all rights on every group.
"""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from streamapp.stack import ports
from streamapp.stack.processes import Command
from tests.support import debian
from tests.support.serving import serving
from tests.support.site import ROOT, _query

ACCOUNT, PERSON, CUSTOMER = "streamapp", "operator", "noc"
PASSWORD = "znuny-test-pässword"
TIMEZONE = "Pacific/Auckland"  # far from UTC, since Znuny keeps its date fields in this zone

# Those of the package's dependencies that the web service loads, and a server for it.
_LIBRARIES = """
    starlet libcgi-emulate-psgi-perl libcgi-pm-perl libclass-accessor-lite-perl
    libcrypt-passwdmd5-perl libdata-uuid-perl libdatetime-perl libdbd-pg-perl libemail-valid-perl
    libhash-merge-perl libhtml-truncate-perl libio-interactive-perl libjson-perl libjson-xs-perl
    libmath-random-secure-perl libmime-tools-perl libmodule-refresh-perl libmoo-perl
    librest-client-perl libsys-hostname-long-perl libtemplate-perl libtext-csv-perl
    libtext-diff-perl libxml-libxml-perl libxml-libxml-simple-perl libxml-simple-perl
    libyaml-libyaml-perl libyaml-perl liblocale-codes-perl libpod-strip-perl
    libcss-minifier-perl libjavascript-minifier-perl liblingua-translit-perl libtext-csv-xs-perl
    libcrypt-eksblowfish-perl libcrypt-jwt-perl libexcel-writer-xlsx-perl libio-stringy-perl
    libxml-parser-perl libxml-parser-lite-perl libtext-diff-formattedhtml-perl
    libencode-hanextra-perl
"""

_CONFIG = """
package Kernel::Config;
use parent 'Kernel::Config::Defaults';
sub Load {{
    my $self = shift;
    %$self = (
        %$self,
        Home => '{home}',
        TempDir => '{home}/var/tmp',
        DatabaseDSN => 'DBI:Pg:dbname={name};host={url.hostname};port={url.port}',
        DatabaseUser => '{url.username}',
        DatabasePw => '{url.password}',
        OTRSTimeZone => '{timezone}',
        CheckMXRecord => 0,
        SendmailModule => 'Kernel::System::Email::DoNotSendEmail',
        LogModule => 'Kernel::System::Log::File',
        'LogModule::LogFile' => '{home}/znuny.log',
        'Ticket::ArchiveSystem' => 1,
    );
    return 1;
}}
1;
"""

_PRELUDE = """
use strict;
use utf8;
use Kernel::System::ObjectManager;
local $Kernel::OM = Kernel::System::ObjectManager->new;
sub the { $Kernel::OM->Get("Kernel::System::" . shift) }
my @valid = (ValidID => 1, UserID => 1);
"""

_SET_UP = f"""
my %groups = map {{ $_ => the('Group')->GroupAdd(Name => $_, @valid) }} qw(alarms elsewhere);
sub agent {{
    my ($login, $rights, @groups) = @_;
    my $id = the('User')->UserAdd(
        UserLogin => $login, UserPw => '{PASSWORD}', UserFirstname => $login, UserLastname => '-',
        UserEmail => "$login\\@noc.example.invalid", ValidID => 1, ChangeUserID => 1) or die;
    the('Group')->PermissionGroupUserAdd(
        GID => $_, UID => $id, Permission => {{map {{ $_ => 1 }} @$rights}}, UserID => 1
    ) or die for @groups;
}}
agent('{ACCOUNT}', ['rw'], $groups{{alarms}});
agent('{PERSON}', ['rw'], 1, values %groups);
the('CustomerUser')->CustomerUserAdd(
    Source => 'CustomerUser', UserLogin => '{CUSTOMER}', UserCustomerID => 'NOC',
    UserFirstname => 'Network', UserLastname => 'Operations',
    UserEmail => 'noc@noc.example.invalid', @valid) or die;
my @fields = (
    [AlarmMarker => 'Text'], [Services => 'TextArea'], [Equipment => 'TextArea'],
    [Circuits => 'Multiselect'], [WindowStart => 'DateTime'], [WindowEnd => 'DateTime']);
the('DynamicField')->DynamicFieldAdd(
    Name => $_->[0], Label => $_->[0], FieldType => $_->[1], ObjectType => 'Ticket',
    FieldOrder => 1, Config => {{PossibleValues => {{'a, b' => 'A', c => 'C'}}}}, @valid
) or die for @fields;
the('Queue')->QueueAdd(
    Name => $_->[0], GroupID => $groups{{$_->[1]}}, SystemAddressID => 1, SalutationID => 1,
    SignatureID => 1, FollowUpID => 1, @valid
) or die for [Incidents => 'alarms'], [Maintenance => 'alarms'], [Private => 'elsewhere'];
the('Console::Command::Admin::WebService::Add')->Execute(
    qw(--allow-root --name streamapp --source-path), '{ROOT}/deploy/znuny/streamapp.yml'
) == 0 or die;
"""

_SERVER = """
use strict;
use CGI ();
use CGI::Emulate::PSGI;
use Plack::Loader;
use Kernel::GenericInterface::Provider;
use Kernel::System::ObjectManager;
my $application = CGI::Emulate::PSGI->handler(sub {
    CGI::initialize_globals();
    local $Kernel::OM = Kernel::System::ObjectManager->new;
    Kernel::GenericInterface::Provider->new->Run;
});
my %options = (host => $ARGV[0], port => $ARGV[1], max_workers => 1, max_reqs_per_child => 1e6);
Plack::Loader->load('Starlet', %options)->run($application);
"""

_CLIENT = httpx.Client(timeout=60, trust_env=False, verify=False)


class Znuny:
    def __init__(self, home, database_url):
        self.home, self._database_url = home, database_url
        self.port = ports.free_port()
        path = "otrs/nph-genericinterface.pl/Webservice/streamapp"
        self.url = f"http://{ports.HOST}:{self.port}/{path}"
        root = debian.unpacked(*_LIBRARIES.split())
        folders = [home, root / "usr/share/perl5", *root.glob("usr/lib/*/perl5/*")]
        self._env = {"PERL5LIB": ":".join(map(str, folders)), "TZ": "UTC", **debian.libraries(root)}

    def call(self, operation, **data):
        """As ``PERSON``."""
        login = {"UserLogin": PERSON, "Password": PASSWORD}
        reply = _CLIENT.post(f"{self.url}/{operation}", json=login | data)
        assert reply.is_success and "Error" not in reply.json(), reply.text
        return reply.json()

    def perl(self, code):
        """Run Perl with Znuny's library, for what the web service cannot do."""
        return self.command("-e", _PRELUDE + code).run(timeout=600)

    async def sql(self, query):
        return await _query(self._database_url, query)

    def command(self, *arguments):
        return Command(["/usr/bin/perl", *arguments], self.home, self._env)

    def answers(self):
        try:
            return self.call("TicketSearch") is not None
        except httpx.ConnectError:
            return False


@contextmanager
def start_znuny(directory, postgres_url):
    """Its database is a new one on that server."""
    home, name = Path(directory).resolve() / "znuny", f"znuny_{secrets.token_hex(5)}"
    _furnish(home, debian.unpacked_from_non_free("otrs2"))
    config = _CONFIG.format(home=home, name=name, url=urlsplit(postgres_url), timezone=TIMEZONE)
    (home / "Kernel/Config.pm").write_text(config)
    database_url = f"{postgres_url.rpartition('/')[0]}/{name}"
    _sql(postgres_url, f"CREATE DATABASE {name}")
    try:
        for part in ("schema", "initial_insert", "schema-post"):
            script = (home / f"scripts/database/{part}.postgresql.sql").read_text()
            _sql(database_url, f"{script};")
        _sql(postgres_url, f"ALTER DATABASE {name} SET synchronous_commit = off")
        server = Znuny(home, database_url)
        server.perl("exit the('Console::Command::Maint::Config::Rebuild')->Execute('--allow-root')")
        server.perl(_SET_UP)
        command = server.command("-e", _SERVER, ports.HOST, str(server.port))
        with serving(command, home / "server.log", server.answers):
            yield server
    finally:
        _sql(postgres_url, f"DROP DATABASE {name} WITH (FORCE)")


def _furnish(home, package):
    """Links to the package's code, with folders of our own where it links to /etc and /var."""
    code = package / "usr/share/otrs"
    for folder in ("Kernel/Config/Files", "var/tmp", "var/log", "var/article"):
        (home / folder).mkdir(parents=True)
    for folder in ("", "Kernel", "Kernel/Config"):
        for entry in (code / folder).iterdir():
            if not (entry.is_symlink() or (home / folder / entry.name).exists()):
                (home / folder / entry.name).symlink_to(entry)
    (home / "Kernel/Config/Files/XML").symlink_to(package / "var/lib/otrs/Config/Files/XML")


def _sql(url, text):
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        thread.submit(asyncio.run, _query(url, text)).result()
