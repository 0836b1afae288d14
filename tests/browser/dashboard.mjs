// A person at the dashboard: `node dashboard.mjs SCENE LINK`. tests/it/dashboard.rs has the server
// and the model for each scene.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { createRequire } from 'node:module'

const [scene, link] = process.argv.slice(2)
/** @type {import('playwright-core')} */
const { chromium } = createRequire(`${process.env.ROOKERY_TEST_PRODUCTS}/browser/`)('playwright-core')
const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim()
const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] })
const page = await browser.newPage({ viewport: { width: 1440, height: 900 } })
page.setDefaultTimeout(90_000)

/** Script errors, breaches of the content policy, and requests to anyone else. @type {string[]} */
const faults = []
page.on('pageerror', error => faults.push(error.message))
page.on('console', line => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()))
page.on('request', request => new URL(request.url()).origin === new URL(link).origin || faults.push(request.url()))
page.on('dialog', dialog => (dialog.type() === 'alert' ? faults.push(dialog.message()) : dialog.accept('100000')))

/** Waits until the text shows in that part of the page. @param {string} part @param {string | RegExp} text */
const sees = (part, text) => page.locator(part).filter({ hasText: text }).first().waitFor()
const click = (/** @type {string} */ name) => page.getByRole('button', { name, exact: true }).click()
const press = (/** @type {string} */ key) => page.keyboard.press(key)
const names = () => page.locator('#rows .name').allTextContents()

/** @param {string} text @param {string} [kind] */
async function start(text, kind = 'Task') {
  await press('n')
  await page.getByLabel(kind, { exact: true }).check()
  await page.getByLabel('What to do').fill(text)
  await press('Control+Enter')
}

/** @type {Record<string, () => Promise<void>>} */
const scenes = {
  async direct() {
    await sees('#welcome', 'No trees yet')
    assert.equal(new URL(page.url()).hash, '')
    await start('split')
    await sees('#verdict', /^Working2 active/)
    assert.deepEqual(await names(), ['split', 'left', 'right'])

    await press('a')
    await press('ArrowDown')
    await sees('#agent-title', 'left')
    await click('Interrupt')
    await sees('#log .failure', 'aborted')
    await press('m')
    await page.keyboard.type('say hello')
    await press('Control+Enter')
    await sees('#log .reply', 'hello')
    await sees('#rows [aria-selected=true] .doing', 'done')

    await press('Escape')
    await press('End')
    await sees('#agent-title', 'right')
    const message = page.getByLabel('Message', { exact: true })
    await message.fill('for later')
    // A message that was read stays read, even while its agent's log has not come again.
    await page.route(/\/events/, route => route.abort())
    await page.locator('#rows .name', { hasText: 'left' }).click()
    await sees('#agent-title', 'left')
    assert.equal(await message.inputValue(), '')
    assert.equal(await page.locator('#unread li').count(), 0)
    await page.unrouteAll()
    await page.locator('#rows .name', { hasText: 'right' }).click()
    await sees('#agent-title', 'right')
    await click('Send')
    await sees('#unread', 'for later')
    await click('Stop')
    await sees('#verdict', 'Completed')
    await click('stopped 1')
    assert.deepEqual(await names(), ['right'])

    await start('hang')
    await sees('#title', 'hang')
    await click('Stop tree')
    await sees('#verdict', 'Stopped')
    await click('Delete')
    await sees('#title', 'split')
  },

  async approve() {
    await start('write')
    await sees('#verdict', 'Needs you')
    await sees('#approvals', 'first.txt')
    await page.getByLabel('Reason').fill('not that one')
    await click('Deny')
    await sees('#approvals', 'second.txt')
    await click('Approve')
    await sees('#verdict', 'Completed')
    await sees('#log .failed-call', 'not that one')
    await sees('#log .ended-call', 'second.txt')
  },

  async markup() {
    const markup = '<img src=x onerror=alert(1)><script>alert(2)</script>'
    await start(markup)
    await sees('#approvals', markup)
    await click('Approve')
    await sees('#verdict', 'Completed')
    for (const part of ['#trees', '#title', '#rows', '#log .mail', '#log .call']) await sees(part, markup)
    assert.equal(await page.locator('#log .reply').textContent(), markup)
    assert.equal(await page.locator('main :is(img, script), #trees :is(img, script)').count(), 0)
  },

  async retry() {
    await Promise.all([page.waitForResponse(/\/events/), start('talk')])
    console.log('listening')
    await sees('#draft', /^second/)
    assert.match(await page.locator('#draft').innerText(), /^second[ try]*$/)
  },

  async resume() {
    await sees('#verdict', /^Paused.*out of credit/)
    await click('Resume')
    await sees('#verdict', /^Paused.*max_tokens/)
    await click('Resume')
    await sees('#verdict', 'Completed')
    await sees('#log .reply', 'back again')
  },

  async crowd() {
    await start('return (', 'Workflow script')
    await sees('#start [role=alert]', 'SyntaxError')
    await click('Cancel')
    await sees('#progress', '10,001 of 10,001 agents ended')
    await sees('#shown', '10,001 of 10,001')
    await sees('#log.cut .result', 'result')
    await sees('#phases', 'Sweep 10,000/10,000')
    await press('a')
    await press('End')
    await sees('#rows [aria-selected=true]', 'row 9999')
    await sees('#log .reply', 'fine')
    assert.ok(await page.getByLabel('Steer').isVisible())
    assert.ok((await names()).length < 50)
    await page.getByLabel('Filter agents').fill('row 4242')
    await sees('#shown', /^1 of/)
    assert.deepEqual(await names(), ['row 4242'])
  },

  async login() {
    await page.evaluate(() => sessionStorage.clear())
    await page.reload()
    await page.getByLabel('Token', { exact: true }).fill(link.split('token=')[1])
    await click('Continue')
    await sees('#trees', 'Survey, then recheck')
    await sees('#phases', 'Survey')
    await sees('#cost', '$')
    const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor)
    const light = await background()
    await page.emulateMedia({ colorScheme: 'dark' })
    assert.notEqual(await background(), light)
  },
}

try {
  await page.goto(link)
  await page.locator('main:visible').waitFor()
  await scenes[scene]()
  assert.deepEqual(faults, [])
} catch (error) {
  console.error(await page.locator('body').innerText(), faults)
  throw error
} finally {
  await browser.close()
}
