"use strict";
const PAGE = 100;
const [list, search, brief, more, shown] = ["chats", "search", "brief", "more", "shown"].map((id) =>
  document.getElementById(id),
);
const chats = [...list.children];
const fold = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}\p{Emoji_Presentation}]+/gu, "");
let texts; // folded at the first search, since most visits make none
let limit = PAGE;

function refresh() {
  const wanted = fold(search.value);
  if (wanted) texts ??= chats.map((chat) => fold(chat.textContent));
  let matches = 0;
  chats.forEach((chat, number) => {
    const fits = (!wanted || texts[number].includes(wanted)) && (!brief.checked || chat.querySelector(".redundant"));
    if (fits) matches += 1;
    chat.hidden = !fits || matches > limit;
  });
  list.classList.toggle("brief", brief.checked);
  more.hidden = matches <= limit;
  shown.textContent = `${Math.min(matches, limit).toLocaleString()} of ${chats.length.toLocaleString()}, the worst first`;
}

// A link to a turn may be opened afresh, when its chat is closed or past the first page.
function reveal() {
  const turn = document.getElementById(location.hash.slice(1));
  const chat = turn?.closest("details");
  if (!chat) return;
  chat.hidden = false;
  chat.open = true;
  turn.scrollIntoView();
}

search.addEventListener("input", refresh);
brief.addEventListener("change", refresh);
more.addEventListener("click", () => {
  limit += 5 * PAGE;
  refresh();
});
for (const offender of document.querySelectorAll(".offender")) {
  offender.addEventListener("click", () => {
    search.value = offender.textContent;
    brief.checked = true;
    refresh();
    search.scrollIntoView();
  });
}
addEventListener("hashchange", reveal);
refresh();
reveal();
