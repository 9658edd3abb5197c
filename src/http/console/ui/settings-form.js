// The fields for a queue's arguments or a policy's definition. A name cannot be typed, and so not misspelt.

/** @import { Setting } from "../lib/settings.js" */
/** @import { Table } from "../types.js" */
import { h } from "../lib/dom.js";
import { escapeControls, formatValue } from "../lib/format.js";
import { formatSetting, parseSetting } from "../lib/settings.js";
import { renderField, renderInput } from "./form.js";

/**
 * @typedef {object} SettingField
 * @property {string} name
 * @property {string} group
 * @property {HTMLElement} node
 * @property {() => unknown} readChange Returns `undefined` if the field is unchanged, and `null` if it was cleared.
 */

/**
 * Has a field for each of `settings`. The other keys of `table` can only be kept or removed.
 * `read` and `readChanges` throw if a field is invalid.
 * @param {Table} table The current values, by `Setting.name`.
 * @param {Setting[]} settings
 */
export function createSettingsForm(table, settings) {
  const otherNames = Object.keys(table).filter((name) => !settings.some((setting) => setting.name === name));
  const fields = [
    ...settings.map((setting) => createSettingField(setting, table[setting.name] ?? undefined)),
    ...otherNames.map((name) => createUnknownField(name, table[name])),
  ];
  const fieldsets = [...Map.groupBy(fields, (field) => field.group)].map(([group, members]) =>
    h(
      "fieldset",
      "settings",
      h("legend", {}, group),
      members.map((field) => field.node),
    ),
  );

  /** Returns the changed values, with `null` for a removed one. */
  const readChanges = () =>
    Object.fromEntries(
      fields
        .filter((field) => !field.node.hidden)
        .map((field) => [field.name, field.readChange()])
        .filter(([, value]) => value !== undefined),
    );
  /** @returns {Table} */
  const read = () =>
    Object.fromEntries(Object.entries({ ...table, ...readChanges() }).filter(([, value]) => value !== null));
  /** Hides the other fields, whose changes are then ignored. */
  const showOnly = (/** @type {Setting[]} */ visibleSettings) => {
    for (const { name, node } of fields)
      node.hidden = !visibleSettings.some((setting) => setting.name === name);
  };
  return { node: h("div", "stack", fieldsets), read, readChanges, showOnly };
}

/**
 * @param {Setting} setting
 * @param {unknown} value
 * @returns {SettingField}
 */
function createSettingField(setting, value) {
  const { name, group, label, hint } = setting;
  if (setting.kind === "flag") {
    const checkbox = renderInput({ type: "checkbox", checked: value === true, title: name });
    const readChange = () => (checkbox.checked === (value === true) ? undefined : checkbox.checked || null);
    return { name, group, node: renderField(label, checkbox, hint), readChange };
  }
  const text = value === undefined ? "" : formatSetting(setting, value);
  // Not `type="number"`: its value is empty for invalid text, which would remove the setting.
  const control = setting.choices ? renderChoices([...setting.choices, text]) : renderInput();
  control.title = name;
  control.value = text;
  const initialText = control.value;
  const readChange = () => {
    if (control.value === initialText) return undefined;
    if (control.value.trim() === "") return value === undefined ? undefined : null;
    return parseSetting(setting, control.value);
  };
  return { name, group, node: renderField(label, control, hint), readChange };
}

/** @param {string[]} choices */
function renderChoices(choices) {
  return h(
    "select",
    {},
    [...new Set(["", ...choices])].map((value) => h("option", { value }, escapeControls(value) || "Not set")),
  );
}

/**
 * @param {string} name
 * @param {unknown} value
 * @returns {SettingField}
 */
function createUnknownField(name, value) {
  const checkbox = renderInput({ type: "checkbox", checked: true });
  return {
    name,
    group: "Other keys",
    node: renderField(`Keep ${escapeControls(name)}`, checkbox, escapeControls(formatValue(value))),
    readChange: () => (checkbox.checked ? undefined : null),
  };
}
