"""The page is built as a tree and written out once, so text can never become markup."""

from xml.etree.ElementTree import Element

from ringdoctor.text import plain

Child = Element | str | None


def element(tag: str, *children: Child, **attributes: str | float) -> Element:
    """`class_` and `text_anchor` stand for `class` and `text-anchor`. None is no child."""
    made = Element(tag)
    for name, value in attributes.items():
        written = plain(value) if isinstance(value, str) else f"{round(value, 1):g}"
        made.set(name.rstrip("_").replace("_", "-"), written)
    for child in children:
        if isinstance(child, Element):
            made.append(child)
        elif child and len(made):
            made[-1].tail = (made[-1].tail or "") + plain(child)
        elif child:
            made.text = (made.text or "") + plain(child)
    return made


def svg(width: float, height: float, description: str, *children: Child) -> Element:
    box = f"0 0 {width:g} {height:g}"
    return element("svg", *children, viewBox=box, role="img", aria_label=description)
