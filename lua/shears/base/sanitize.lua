-- Makes untrusted text safe to display. A name from a file must not send escape sequences to the terminal, or
-- reorder the text around it.

---C1 controls; then U+2028 to U+202E and U+2066 to U+2069, the line separators and the bidirectional embeddings,
---overrides and isolates; then the directional marks U+200E, U+200F and U+061C.
local UNICODE_CONTROLS =
  { "\xC2[\x80-\x9F]", "\xE2\x80[\xA8-\xAE]", "\xE2\x81[\xA6-\xA9]", "\xE2\x80[\x8E\x8F]", "\xD8\x9C" }

---Replaces each control character with "?", and each non-ASCII byte too if `text` is not UTF-8.
---@param text string
---@return string
return function(text)
  for _, pattern in ipairs(utf8.len(text) and UNICODE_CONTROLS or { "[\x80-\xFF]" }) do
    text = text:gsub(pattern, "?")
  end
  return (text:gsub("[\0-\31\127]", "?"))
end
