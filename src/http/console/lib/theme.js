// The light or dark theme. It follows the system preference until the user overrides it.

const THEME_KEY = "hutchmq.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

export function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const nextTheme = (localStorage.getItem(THEME_KEY) ?? systemTheme) === "dark" ? "light" : "dark";
  if (nextTheme === systemTheme) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, nextTheme);
  applyTheme();
}
