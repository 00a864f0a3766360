"""The bed's network enforces no NetworkPolicy, so this reads them, for pods of one namespace."""


def _selects(selector, labels):
    in_each = all(labels.get(each["key"]) in each["values"] for each in selector.get("matchExpressions", []))
    return in_each and selector.get("matchLabels", {}).items() <= labels.items()


def allows(policies, source, target, port):
    """The pods are given by their labels, and one from outside the namespace as None."""

    def is_source(peer):
        return source is not None and peer.keys() == {"podSelector"} and _selects(peer["podSelector"], source)

    applying = [policy["spec"] for policy in policies if _selects(policy["spec"]["podSelector"], target)]
    return not applying or any(
        port in [each["port"] for each in rule["ports"]]
        and (not rule.get("from") or any(map(is_source, rule["from"])))
        for spec in applying
        for rule in spec.get("ingress", [])
    )
