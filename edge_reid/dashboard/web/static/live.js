// Polls the overview, and updates what the pages share: the clock, the navigation badges and the queue cards.
import { fetchJson } from "./api.js";
import { markCardStale, renderCard } from "./card.js";
import { createElement, getElement, setChildren, setText } from "./dom.js";
import { formatDateTime, formatIsoDate, formatTime, formatTimeWithSeconds } from "./format.js";

const POLL_INTERVAL_MS = 800;
const CONNECTION_TIMEOUT_MS = 5000;
const CONNECTION_CHECK_INTERVAL_MS = 1000;
const PREVIEW_INTERVAL_MS = 90;
const PREVIEW_RETRY_DELAY_MS = 1000;

const cardsByQueue = new Map([...document.querySelectorAll(".card")].map((card) => [card.dataset.queue, card]));
const openAlertsList = getElement("open-alerts"); // only the overview page has it
const listeners = [];
const disconnectListeners = [];
let lastOverview = null;
let lastResponseAt = performance.now();

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Registers `listener` to be called with each new overview. */
export function addOverviewListener(listener) {
  listeners.push(listener);
}

/** Registers `listener` to be called repeatedly while the server does not respond. */
export function addDisconnectListener(listener) {
  disconnectListeners.push(listener);
}

function renderBadge(id, count) {
  const badge = getElement(id);
  setText(badge, String(count));
  badge.hidden = count === 0;
}

function createAlertItem(alert) {
  const message = createElement("span", "", alert.message);
  const raisedTime = createElement("time", "", `since ${formatDateTime(alert.raised_s)}`);
  return createElement("li", "", message, raisedTime);
}

function renderOverview(overview) {
  // The server renders the cards, titles, targets, dates and links.
  const { today, settingsDigest } = document.body.dataset;
  if (overview.settings_digest !== settingsDigest || formatIsoDate(overview.time_s) !== today) {
    location.reload();
    return;
  }
  setText(getElement("clock"), formatTime(overview.time_s));
  renderBadge("count-alerts", overview.alerts.length);
  renderBadge("count-cameras", overview.cameras_unwell);
  for (const queue of overview.queues) {
    const card = cardsByQueue.get(queue.queue);
    if (card) renderCard(card, queue, overview.time_s);
  }
  if (openAlertsList) setChildren(openAlertsList, overview.alerts.map(createAlertItem));
  for (const listener of listeners) listener(overview);
}

function renderConnectionStatus() {
  const isDisconnected = performance.now() - lastResponseAt > CONNECTION_TIMEOUT_MS && !document.hidden;
  const banner = getElement("offline");
  const indicator = getElement("connection-status");
  banner.hidden = !isDisconnected;
  indicator.dataset.live = !isDisconnected && lastOverview !== null;
  if (!isDisconnected) {
    setText(indicator, lastOverview ? "Live" : "Connecting");
    return;
  }
  const since = lastOverview ? ` since ${formatTimeWithSeconds(lastOverview.time_s)}` : "";
  setText(indicator, "No contact");
  setText(banner, `No contact with the server${since}. What you see is out of date.`);
  for (const card of cardsByQueue.values()) markCardStale(card);
  for (const listener of disconnectListeners) listener();
}

async function refreshOverview() {
  const overview = await fetchJson("overview").catch(() => null);
  if (!overview) return;
  lastOverview = overview;
  lastResponseAt = performance.now();
  renderConnectionStatus();
  renderOverview(overview);
}

async function pollOverview() {
  while (true) {
    if (!document.hidden || !lastOverview) await refreshOverview();
    await sleep(POLL_INTERVAL_MS);
  }
}

/** Plays one of the demo's cameras. The next frame is requested only when the previous one has loaded. */
async function playPreview(image) {
  while (true) {
    if (!document.hidden) {
      image.src = `${image.dataset.previewUrl}?${Date.now()}`;
      await image.decode().catch(() => sleep(PREVIEW_RETRY_DELAY_MS));
    }
    await sleep(PREVIEW_INTERVAL_MS);
  }
}

pollOverview();
setInterval(renderConnectionStatus, CONNECTION_CHECK_INTERVAL_MS);
document.querySelectorAll("[data-preview-url]").forEach(playPreview);
