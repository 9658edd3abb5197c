//! The web console's files, embedded in the binary and served unmodified.
//!
//! `app.js` is the entry point. `pages/` has one module per page, `ui/` the components, and `lib/`
//! the API client, polling, DOM updates and diagnosis.

/// An embedded file and its URL path.
pub(super) struct StaticFile {
    pub path: &'static str,
    pub content_type: &'static str,
    pub text: &'static str,
}

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! embed {
    ($content_type:expr, $path:literal) => {
        StaticFile { path: concat!("/", $path), content_type: $content_type, text: include_str!($path) }
    };
}

pub(super) static FILES: &[StaticFile] = &[
    StaticFile { path: "/", content_type: "text/html; charset=utf-8", text: include_str!("index.html") },
    embed!("image/svg+xml", "icon.svg"),
    embed!(CSS, "style/admin.css"),
    embed!(CSS, "style/base.css"),
    embed!(CSS, "style/figures.css"),
    embed!(CSS, "style/forms.css"),
    embed!(CSS, "style/layout.css"),
    embed!(CSS, "style/messages.css"),
    embed!(CSS, "style/parts.css"),
    embed!(CSS, "style/tables.css"),
    embed!(SCRIPT, "app.js"),
    embed!(SCRIPT, "lib/access.js"),
    embed!(SCRIPT, "lib/api.js"),
    embed!(SCRIPT, "lib/death.js"),
    embed!(SCRIPT, "lib/diagnosis.js"),
    embed!(SCRIPT, "lib/dom.js"),
    embed!(SCRIPT, "lib/format.js"),
    embed!(SCRIPT, "lib/history.js"),
    embed!(SCRIPT, "lib/json.js"),
    embed!(SCRIPT, "lib/patch.js"),
    embed!(SCRIPT, "lib/peek.js"),
    embed!(SCRIPT, "lib/poll.js"),
    embed!(SCRIPT, "lib/route.js"),
    embed!(SCRIPT, "lib/session.js"),
    embed!(SCRIPT, "lib/settings.js"),
    embed!(SCRIPT, "lib/theme.js"),
    embed!(SCRIPT, "lib/topology.js"),
    embed!(SCRIPT, "lib/units.js"),
    embed!(SCRIPT, "ui/bindings.js"),
    embed!(SCRIPT, "ui/body.js"),
    embed!(SCRIPT, "ui/browser.js"),
    embed!(SCRIPT, "ui/chart.js"),
    embed!(SCRIPT, "ui/cluster.js"),
    embed!(SCRIPT, "ui/consumers.js"),
    embed!(SCRIPT, "ui/diagram.js"),
    embed!(SCRIPT, "ui/dialog.js"),
    embed!(SCRIPT, "ui/form.js"),
    embed!(SCRIPT, "ui/limits.js"),
    embed!(SCRIPT, "ui/list.js"),
    embed!(SCRIPT, "ui/live.js"),
    embed!(SCRIPT, "ui/local-list.js"),
    embed!(SCRIPT, "ui/long-text.js"),
    embed!(SCRIPT, "ui/message-actions.js"),
    embed!(SCRIPT, "ui/message-list.js"),
    embed!(SCRIPT, "ui/message-search.js"),
    embed!(SCRIPT, "ui/message.js"),
    embed!(SCRIPT, "ui/name-field.js"),
    embed!(SCRIPT, "ui/pager.js"),
    embed!(SCRIPT, "ui/parts.js"),
    embed!(SCRIPT, "ui/pattern-field.js"),
    embed!(SCRIPT, "ui/permissions.js"),
    embed!(SCRIPT, "ui/queue-actions.js"),
    embed!(SCRIPT, "ui/queue-columns.js"),
    embed!(SCRIPT, "ui/queue-settings.js"),
    embed!(SCRIPT, "ui/sections.js"),
    embed!(SCRIPT, "ui/settings-form.js"),
    embed!(SCRIPT, "ui/shell.js"),
    embed!(SCRIPT, "ui/shovel-form.js"),
    embed!(SCRIPT, "ui/stream.js"),
    embed!(SCRIPT, "ui/table.js"),
    embed!(SCRIPT, "ui/topic-permissions.js"),
    embed!(SCRIPT, "ui/vhost.js"),
    embed!(SCRIPT, "pages/cluster.js"),
    embed!(SCRIPT, "pages/connections.js"),
    embed!(SCRIPT, "pages/definitions.js"),
    embed!(SCRIPT, "pages/exchange.js"),
    embed!(SCRIPT, "pages/exchanges.js"),
    embed!(SCRIPT, "pages/login.js"),
    embed!(SCRIPT, "pages/overview.js"),
    embed!(SCRIPT, "pages/policies.js"),
    embed!(SCRIPT, "pages/publish.js"),
    embed!(SCRIPT, "pages/queue.js"),
    embed!(SCRIPT, "pages/queues.js"),
    embed!(SCRIPT, "pages/schedules.js"),
    embed!(SCRIPT, "pages/shovels.js"),
    embed!(SCRIPT, "pages/users.js"),
    embed!(SCRIPT, "pages/vhosts.js"),
];
