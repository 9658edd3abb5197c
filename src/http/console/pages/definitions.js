// Exporting and importing definitions.

/** @import { ImportReport } from "../types.js" */
import { getChosenVhost } from "../lib/access.js";
import { apiPath, getJson, requestText, sendRequest } from "../lib/api.js";
import { h, saveFile } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { openDialog } from "../ui/dialog.js";
import { renderChoice, renderField, renderForm, renderInput } from "../ui/form.js";
import { renderCard, renderDescriptionList, renderHeading, renderName } from "../ui/parts.js";
import { renderOptionalVhostSelect } from "../ui/vhost.js";

export function renderDefinitionsPage() {
  return [
    renderHeading("Definitions", "Everything but messages, in RabbitMQ's JSON format."),
    h("div", "pair", renderExportCard(), renderImportCard()),
  ];
}

/** @param {string} vhost The empty name selects the entire broker. */
function getDefinitionsPath(vhost) {
  return vhost ? apiPath`definitions/${vhost}` : "api/definitions";
}

function renderExportCard() {
  const vhost = renderOptionalVhostSelect(getChosenVhost(), "The entire broker");
  const forRabbitmq = renderInput({ type: "checkbox" });
  const result = h("div", { class: "stack", role: "status" });
  const submit = async () => {
    result.replaceChildren();
    const url = `${getDefinitionsPath(vhost.value)}?for=${forRabbitmq.checked ? "rabbitmq" : "hutchmq"}`;
    const fileName = `definitions${vhost.value && `-${vhost.value.replace(/[^\w-]/g, "_")}`}.json`;
    const { notes } = forRabbitmq.checked ? await getJson(`${url}&dry_run=true`) : { notes: [] };
    saveFile(fileName, new Blob([await requestText("GET", url)], { type: "application/json" }));
    result.append(h("p", "result good", `Exported ${fileName}.`), renderRemarks("Notes", notes));
  };
  const fields = [
    renderField("Virtual host", vhost),
    renderChoice("Convert it so that RabbitMQ imports it", forRabbitmq),
    h("p", "muted", "The file can contain password hashes and the passwords of shovels, so keep it private."),
  ];
  return renderCard(
    "Export",
    h("div", "inset stack", renderForm(fields, h("button", "button primary", "Download"), submit), result),
  );
}

function renderImportCard() {
  const fileInput = renderInput({ type: "file", accept: ".json,application/json", required: true });
  const vhost = renderOptionalVhostSelect(getChosenVhost(), "Those that the file names");
  const result = h("div", { class: "stack", role: "status" });
  const submit = async () => {
    result.replaceChildren();
    // A copy, so that the import sends the bytes that were validated.
    const file = new Blob([await /** @type {FileList} */ (fileInput.files)[0].arrayBuffer()]);
    const url = getDefinitionsPath(vhost.value);
    /** @type {ImportReport} */
    const report = await sendRequest("POST", `${url}?dry_run=true`, file);
    if (report.refusals.length > 0) {
      result.append(
        h("p", "result bad", "The file cannot be imported. Nothing was changed."),
        renderRemarks("Refusals", report.refusals),
        renderRemarks("Notes", report.notes),
      );
      return;
    }
    confirmImport(report, async () => {
      const response = await sendRequest("POST", url, file);
      result.append(
        h("p", "result good", "Imported the file."),
        renderRemarks("Notes", response?.notes ?? []),
      );
    });
  };
  const fields = [
    renderField("File", fileInput, "An export of hutchmq, or of RabbitMQ 3 or 4."),
    renderField("Into the virtual host", vhost),
    h("p", "muted", "The file is checked first. An import is all or nothing, and deletes nothing."),
  ];
  return renderCard(
    "Import",
    h("div", "inset stack", renderForm(fields, h("button", "button primary", "Check file"), submit), result),
  );
}

/**
 * @param {ImportReport} report
 * @param {() => Promise<void>} runImport
 */
function confirmImport({ counts, notes }, runImport) {
  const rows = Object.entries(counts).filter(([, count]) => count > 0);
  openDialog({
    title: "Import these definitions?",
    content: [
      rows.length > 0
        ? renderDescriptionList(
            rows.map(([section, count]) => [section.replaceAll("_", " "), formatCount(count)]),
          )
        : h("p", {}, "The file has no entries."),
      h(
        "p",
        {},
        "Entries replace the users, permissions, policies, schedules and shovels of the same names.",
      ),
      counts.users > 0 &&
        h("p", {}, h("strong", {}, "If the file has your user, it replaces your password and roles.")),
      renderRemarks("Notes", notes),
    ],
    submitLabel: "Import",
    run: () => runImport().then(() => "Imported the definitions."),
  });
}

/**
 * @param {string} title
 * @param {string[]} remarks
 */
function renderRemarks(title, remarks) {
  return h(
    "section",
    { class: "remarks", "aria-label": title, hidden: remarks.length === 0 },
    h("h3", {}, title),
    h(
      "ul",
      { tabindex: 0 },
      remarks.map((remark) => h("li", {}, renderName(remark))),
    ),
  );
}
