"""Translate through TF Serving's REST API, with the standard library alone.

python examples/serving/rest_client.py "A dog runs." "Two men talk."
python examples/serving/rest_client.py "A dog." --model en-de --options '{"prefix": "Ein Welpe"}'
"""

import argparse
import json
import sys
import urllib.error
import urllib.request

ROWS_A_REQUEST = 64  # `max_batch_size` in batching.config.


def translate(texts: list[str], url: str, model: str, options: str = "") -> list[dict]:
    """For each text, its `translation`, `score`, `truncated` and `untranslated`. `options` add `error`."""
    results = []
    for start in range(0, len(texts), ROWS_A_REQUEST):
        rows = texts[start : start + ROWS_A_REQUEST]
        body = {"signature_name": "translate", "instances": rows}
        if options:  # Each row has its own, so they could also differ.
            instances = [{"text": text, "options": options} for text in rows]
            body = {"signature_name": "translate_with_options", "instances": instances}
        request = urllib.request.Request(
            f"{url}/v1/models/{model}:predict",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request, timeout=60) as response:
            results += json.load(response)["predictions"]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate through TF Serving's REST API.")
    parser.add_argument("texts", nargs="+", metavar="TEXT")
    parser.add_argument("--url", default="http://localhost:8501")
    parser.add_argument("--model", default="multi30k-en-de")
    parser.add_argument("--options", default="", metavar="JSON")
    arguments = parser.parse_args()
    try:
        results = translate(arguments.texts, arguments.url.rstrip("/"), arguments.model, arguments.options)
    except urllib.error.HTTPError as error:
        sys.exit(f"The server answered {error.code}: {error.read().decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"No answer from {arguments.url}: {error}")
    for number, result in enumerate(results, 1):
        if result.get("error"):
            sys.exit(f"Text {number} was refused: {result['error']}")
        print(result["translation"])
        if result["truncated"]:
            print(f"Text {number} was cut at a limit.", file=sys.stderr)
        if result.get("untranslated"):  # An older export lacks this output.
            print(f"Text {number} has a sentence that is left untranslated.", file=sys.stderr)


if __name__ == "__main__":
    main()
