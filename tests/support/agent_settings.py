"""The settings that point real agents at the scripted model."""

from pathlib import Path

MODEL = Path(__file__).with_name("scripted_model.py")
URL = "http://127.0.0.1:8642"
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "model": {"name": "gemini-2.5-flash"},
}
CODEX_SETTINGS = f"""
# Only a model that Codex knows gets `apply_patch`.
model = "gpt-5.5"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{URL}/v1"
wire_api = "responses"
"""
