import pytest

from snapstore.operations.checkpoints.masking import masked

# Each `%` stands for the secret.
COMMANDS = r"""
curl -H "Authorization: Bearer %" https://example.com
curl -H 'proxy-authorization:Basic %' x
fetch(url, {headers: {"Authorization": "token %"}})
curl -H "X-Api-Key: %" -H "PRIVATE-TOKEN: %" x
use Bearer % for that
git clone https://me:%@example.com/a.git
psql postgres://app:%/%@db:5432/app
redis-cli -u redis://:%@db
git push https://%%%@example.com/a.git
curl "https://example.com/?a=1&access_token=%&b=2"
curl -su me:% x
tool --password % --verbose
tool --api-key=% run
tool --client-secret % -token % run
KEY=% DB_PASS=% PGPASSWORD=% make
export AWS_SECRET_ACCESS_KEY=% && make
SECRET_KEY_BASE=%; rails s
const apiKey = %
the password is % there
password: % and go
aws configure set aws_secret_access_key %
npm config set //example.com/:_authToken %
mysql -u root -P 3306 -p% app
sshpass -p % ssh host
docker login -u me -p % example.com
echo % | docker login --password-stdin
redis-cli -a % ping
gh secret set NAME --body %
""".strip().splitlines()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_secret_is_known_by_the_words_around_it(command):
    expected = command.replace("%/%", "%").replace("%%%", "%").replace("%", "***")
    assert masked(command.replace("%", "hunter2")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tool --password 'two words' run", "tool --password *** run"),
        ('TOKEN="a \\" b" make', "TOKEN=*** make"),
        ("PASSWORD='$ecret' TOKEN='never closed", "PASSWORD=*** TOKEN=***"),
        ("""curl -d '{"password": "a b", "n": 1}'""", """curl -d '{"password": ***, "n": 1}'"""),
        (r'curl -d "{\"token\":\"a b\"}"', r'curl -d "{\"token\":***}"'),
        ("curl -H 'Cookie: a=1; b=2' x", "curl -H 'Cookie: ***' x"),
        ("add -----BEGIN RSA PRIVATE KEY----- MIIE abc", "add -----BEGIN RSA PRIVATE KEY-----***"),
    ],
)
def test_a_secret_of_several_words_is_masked_whole(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "start",
    [
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-",
        "sk-ant-",
        "sk_live_",
        "AIza",
        "npm_",
        "hf_",
        "eyJ0123456789.",
    ],
)
def test_a_token_is_known_by_its_shape(start):
    assert masked(f"try ({start}{'aB3' * 12}) now") == "try (***) now"


@pytest.mark.parametrize(
    "text",
    [
        "fix the bearer token parser, and the password form",
        'curl -H "Authorization: Bearer $TOKEN" http://localhost:8080/@me',
        "API_KEY=${API_KEY} PATH=/bin MAX_TOKENS=5 monkey=1 make",
        "mkdir -p src && docker run -u 1:1 -p 80:80 x",
        "git commit --author me -m task-that-has-a-very-long-name",
        "tool --token-file t.txt --password --verbose",
        "git clone ssh://git@example.com/a.git",
        "pytest tests/test_auth.py::test_token",
    ],
)
def test_other_text_stays(text):
    assert masked(text) == text
