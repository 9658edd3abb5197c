// The field for a new object's name.

import { escapeControls } from "../lib/format.js";
import { renderField, renderInput } from "./form.js";

/**
 * `read` returns the name without surrounding whitespace, or throws if it is blank or has invisible characters.
 * @param {string} [existingName] Makes the field read-only, and is returned unmodified.
 */
export function createNameField(existingName) {
  const input = renderInput({
    required: true,
    value: escapeControls(existingName ?? ""),
    disabled: existingName !== undefined,
  });
  return { node: renderField("Name", input), read: () => existingName ?? parseName(input.value) };
}

/** @param {string} text */
function parseName(text) {
  const name = text.trim();
  if (name === "") throw new Error("The name must not be blank.");
  if (/[\p{Cc}\p{Bidi_Control}\u200b\u2060\ufeff]/u.test(name))
    throw new Error("The name must not contain control or zero-width characters.");
  return name;
}
