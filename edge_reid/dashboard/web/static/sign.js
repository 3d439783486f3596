// A queue's sign. It is plain ES2015, for signage players with old browsers. The DOM changes only when the text does.
(function () {
  const POLL_INTERVAL_MS = 1000;
  const REQUEST_TIMEOUT_MS = 5000;
  const BLANK_TIMEOUT_MS = 20000; // the sign blanks after this long without a response
  const FONT_SCALE_STEP = 0.95;
  const MIN_FONT_SIZE_PX = 12;

  const signElement = document.getElementById("sign");
  const textElement = document.getElementById("text");
  const titleElement = document.getElementById("title");
  const headingElement = document.getElementById("heading");
  const token = new URLSearchParams(location.search).get("token");
  let lastResponseAt = -Infinity;

  /** Shrinks each element's font until its longest word fits on one line. */
  function fitFontSizes() {
    [titleElement, headingElement, textElement].forEach((element) => {
      element.style.fontSize = "";
      let sizePx = parseFloat(getComputedStyle(element).fontSize);
      while (element.scrollWidth > element.clientWidth && sizePx > MIN_FONT_SIZE_PX) {
        sizePx *= FONT_SCALE_STEP;
        element.style.fontSize = `${sizePx}px`;
      }
    });
  }

  function renderLabel(element, text) {
    if (text === element.textContent) return;
    element.textContent = text;
    fitFontSizes();
  }

  /** Shows `text` with its numbers in bold, or hides the sign if `text` is empty. */
  function renderText(text) {
    if (text === textElement.textContent) return;
    textElement.textContent = "";
    text.split(/(\d+)/).forEach((part, index) => {
      const isNumber = index % 2 === 1;
      const partElement = document.createElement(isNumber ? "b" : "span");
      partElement.textContent = part;
      textElement.appendChild(partElement);
    });
    signElement.hidden = !text;
    fitFontSizes();
  }

  function blankIfStale() {
    if (performance.now() - lastResponseAt > BLANK_TIMEOUT_MS) renderText("");
  }

  function pollSign() {
    const request = new XMLHttpRequest();
    request.open("GET", `/api/v1/queues/${document.body.dataset.queue}/sign`);
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.responseType = "json";
    request.timeout = REQUEST_TIMEOUT_MS;
    request.onloadend = () => {
      setTimeout(pollSign, POLL_INTERVAL_MS);
      if (request.status === 200 && request.response) {
        lastResponseAt = performance.now();
        renderLabel(titleElement, request.response.title);
        renderLabel(headingElement, request.response.heading);
        renderText(request.response.text);
      } else if (request.status === 401 || request.status === 404) { // a revoked token, or a removed queue
        renderText("");
      }
    };
    request.send();
  }

  setInterval(blankIfStale, POLL_INTERVAL_MS);
  pollSign();
  window.addEventListener("resize", fitFontSizes);
  document.addEventListener("click", () => document.documentElement.requestFullscreen());
})();
