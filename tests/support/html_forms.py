"""Parsing and submission of a page's POST forms as a browser does it, including hidden inputs."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urljoin


@dataclass
class HtmlForm:
    page_url: str
    action: str
    values: dict = field(default_factory=dict)
    """The list of values that a browser would submit for each control."""
    editable_names: set = field(default_factory=set)

    def submit(self, client, follow=False, **changes):
        """POST the form with `changes`. An empty list clears a checkbox."""
        return client.post(
            self.action, self.values | changes, follow=follow, headers={"Referer": self.page_url}
        )


class FormParser(HTMLParser):
    def __init__(self, url):
        super().__init__()
        self.url, self.forms = url, []
        self.form = self.select = self.textarea = None

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form" and attributes.get("method") == "post":
            self.form = HtmlForm(self.url, urljoin(self.url, attributes.get("action", "")))
            self.forms.append(self.form)
        elif tag == "option" and self.select is not None:
            if "selected" in attributes or not self.select:
                self.select[:] = [attributes["value"]]
        elif self.form and tag in ("input", "select", "textarea"):
            self.add_control(attributes.get("type", tag), attributes)

    def add_control(self, control_type, attributes):
        if "name" not in attributes or "disabled" in attributes or control_type == "submit":
            return
        values = self.form.values.setdefault(attributes["name"], [])
        if control_type != "hidden":
            self.form.editable_names.add(attributes["name"])
        if control_type == "select":
            self.select = values
        elif control_type == "textarea":
            self.textarea = values
            values.append("")
        elif control_type in ("checkbox", "radio"):
            values += [attributes.get("value", "on")] * ("checked" in attributes)
        elif control_type != "file":
            values.append(attributes.get("value", ""))

    def handle_data(self, data):
        if self.textarea is not None:
            self.textarea[-1] = re.sub(r"\r?\n", "\r\n", data.removeprefix("\n"))

    def handle_endtag(self, tag):
        if tag in ("form", "select", "textarea"):
            setattr(self, tag, None)


def parse_forms(response):
    parser = FormParser(response.wsgi_request.get_full_path())
    parser.feed(response.text)
    return parser.forms


def get_form(response, control_name):
    """Return the first form in `response` that has a control named `control_name`."""
    assert response.status_code == 200
    return next(form for form in parse_forms(response) if control_name in form.values)


def fetch_form(client, url, control_name):
    return get_form(client.get(url), control_name)
