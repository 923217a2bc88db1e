"""Reads our files with the SDK's own code, in a process of its own, as gcloud bundles libraries."""

import json
import os
import subprocess
import sys

from tests.cloud.emulators import GUARDED, ROOT, sdk_root

_GCLOUD = """
sys.path[:0] = [sdk + "/lib", sdk + "/lib/third_party"]
"""
_PARSE = f"""{_GCLOUD}
from googlecloudsdk.api_lib.app import yaml_parsing
service = yaml_parsing.ServiceYamlInfo.FromFile(sys.argv[2]).parsed
configs = [yaml_parsing.ConfigYamlInfo.FromFile(path).config for path in sys.argv[3:]]
print(json.dumps([dict(service.env_variables), configs]))
"""
_UPLOADS = f"""{_GCLOUD}
from googlecloudsdk.command_lib.util import gcloudignore
chooser = gcloudignore.GetFileChooserForDir(".", write_on_disk=False)
print(json.dumps(list(chooser.GetIncludedFiles(".", include_dirs=False))))
"""
# gcloud leaves schedules to the service. The development server has their grammar.
_SCHEDULES = """
root = sdk + "/platform/google_appengine"
sys.path.insert(0, root)
import wrapper_util
sys.path[:0] = wrapper_util.Paths(root).script_paths("dev_appserver.py")
from google.appengine.api import croninfo
print(json.dumps([job.url for job in croninfo.LoadSingleCron(open("cron.yaml")).cron]))
"""


class RejectedError(Exception):
    pass


def parse(folder, service_file, *config_files):
    """The service's variables, and the kind of each other file."""
    return _run(_PARSE, folder, service_file, *config_files)


def uploads(folder=ROOT):
    return _run(_UPLOADS, folder)


def scheduled_urls(folder):
    return _run(_SCHEDULES, folder)


def _run(code, folder, *arguments):
    code = f"import json, sys\nsdk = sys.argv[1]\n{code}"
    # Without site-packages, whose `google` would hide the SDK's. The guard is imported by hand.
    command = [sys.executable, "-S", "-c", f"import sitecustomize\n{code}", sdk_root(), *arguments]
    environment = os.environ | GUARDED
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise RejectedError(ended.stderr)
    return json.loads(ended.stdout)
