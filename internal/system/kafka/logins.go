package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/decant/decant/internal/system"
)

// This file finds logins in a broker's own configuration.

// passwordMechanisms lists PLAIN first, because a broker's configuration always has the current PLAIN passwords. A
// SCRAM user keeps the password that it was created with, which may differ from the configured one.
var passwordMechanisms = []string{system.Plain, system.ScramSHA512, system.ScramSHA256}

// mechanisms returns the SASL mechanisms that the listener has enabled. If the configuration lists none, it returns all
// the passwordMechanisms, which is the default of Bitnami's image.
func (c *serverConfig) mechanisms(ctx context.Context, l listener) []string {
	if enabled := splitList(strings.ToUpper(c.getOptional(ctx, l.keys("sasl.enabled.mechanisms")...))); len(enabled) > 0 {
		return enabled
	}
	return passwordMechanisms
}

// discoveredLogin is a login that a listener accepts. isBrokerLogin is true if the brokers use it themselves.
type discoveredLogin struct {
	system.Login
	isBrokerLogin bool
}

// logins lists the logins for a listener that it can find in the broker's configuration. It continues after an error
// and returns the first such error, so the list may be incomplete.
func (c *serverConfig) logins(ctx context.Context, l, interBroker listener) (all []discoveredLogin, firstErr error) {
	enabled := c.mechanisms(ctx, l)
	for _, mechanism := range passwordMechanisms {
		if !slices.Contains(enabled, mechanism) {
			continue
		}
		add := func(user, password string, isBrokerLogin bool) {
			if user != "" && password != "" && !passwordPlaceholder.MatchString(password) {
				all = append(all, discoveredLogin{system.Login{User: user, Password: password, Mechanism: mechanism}, isBrokerLogin})
			}
		}
		options, err := c.jaasOptions(ctx, l, mechanism)
		brokerOptions, _ := c.jaasOptions(ctx, interBroker, mechanism) // this error is reported when the inter-broker listener is tried
		// The brokers' own login works on l only if l has the same users as the inter-broker listener. SCRAM users
		// belong to the whole cluster, but PLAIN users belong to one listener or to a file of users.
		if l.isInterBroker || mechanism != system.Plain || options[usersFileOption] != "" && options[usersFileOption] == brokerOptions[usersFileOption] {
			add(brokerOptions["username"], brokerOptions["password"], true)
		}
		users, usersErr := c.plainUsers(ctx, options)
		for user, password := range sortedByKey(users) {
			if mechanism == system.Plain {
				add(user, password, user == brokerOptions["username"])
			}
		}
		add(options["username"], options["password"], false)
		firstErr = cmp.Or(firstErr, err, usersErr, c.addBitnamiLogins(ctx, l, add))
	}
	return all, firstErr
}

// passwordPlaceholder matches a text that stands in for the real password: either a placeholder that Bitnami's init
// container replaces, or a variable that only a script can expand.
var passwordPlaceholder = regexp.MustCompile(`-placeholder(-\d+)?$|^\$[{(].*[})]$`)

// addBitnamiLogins calls add for each login that Bitnami's variables give for the listener.
func (c *serverConfig) addBitnamiLogins(ctx context.Context, l listener, add func(user, password string, isBrokerLogin bool)) error {
	usersVariable, passwordsVariable := "KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS"
	if l.isInterBroker {
		usersVariable, passwordsVariable = "KAFKA_INTER_BROKER_USER", "KAFKA_INTER_BROKER_PASSWORD"
	}
	users, err := c.bitnamiVariable(ctx, usersVariable)
	if err != nil || users == "" {
		return err
	}
	passwords, err := c.bitnamiVariable(ctx, passwordsVariable)
	if l.isInterBroker { // a single login, and not a list
		add(users, passwords, true)
		return err
	}
	isSeparator := func(r rune) bool { return r == ',' || r == ';' || r == ' ' }
	userList, passwordList := strings.FieldsFunc(users, isSeparator), strings.FieldsFunc(passwords, isSeparator)
	for i := range min(len(userList), len(passwordList)) {
		add(userList[i], passwordList[i], false)
	}
	return err
}

// usersFileOption is the option that names the file of users for Confluent's login module.
const usersFileOption = "config_path"

// plainUsers returns the passwords, by user name, that a login module with the given JAAS options accepts for the
// mechanism PLAIN.
func (c *serverConfig) plainUsers(ctx context.Context, options map[string]string) (map[string]string, error) {
	users := map[string]string{}
	for option, password := range options {
		if user, isUserOption := strings.CutPrefix(option, "user_"); isUserOption {
			users[user] = password
		}
	}
	if options[usersFileOption] == "" {
		return users, nil
	}
	content, err := c.readFile(ctx, options[usersFileOption])
	var file struct {
		Keys map[string]struct {
			Secret string `json:"hashed_secret"`
			Hash   string `json:"hash_function"`
		} `json:"keys"`
	}
	_ = json.Unmarshal(content, &file) // ignored: a file in another format has no users, and the error could quote a password
	for user, key := range file.Keys {
		if key.Hash == "none" {
			users[user] = key.Secret
		}
	}
	return users, err
}

var (
	jaasOption  = regexp.MustCompile(`([^\s="';]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))`)
	jaasEscape  = regexp.MustCompile(`\\(["\\])`)
	jaasSection = regexp.MustCompile(`([\w.]+)\s*\{((?:"(?:[^"\\]|\\.)*"|[^}"])*)\}`)
	jaasFile    = regexp.MustCompile(`java\.security\.auth\.login\.config=([^\s"']+)`)
)

// jaasOptions returns the options of a listener's login module, from the listener's setting or else from the JAAS file.
func (c *serverConfig) jaasOptions(ctx context.Context, l listener, mechanism string) (map[string]string, error) {
	text, err := c.get(ctx, l.prefixedKey(mechanism+".sasl.jaas.config"))
	if text == "" && err == nil {
		text, err = c.jaasFromFile(ctx, l, mechanism)
	}
	options := map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(text, -1) {
		options[match[1]] = jaasEscape.ReplaceAllString(match[2], "$1") + match[3] + match[4]
	}
	return options, err
}

func (c *serverConfig) jaasFromFile(ctx context.Context, l listener, mechanism string) (string, error) {
	flag := jaasFile.FindStringSubmatch(c.getOptional(ctx, "opts") + " " + system.CommandLine(&c.containers[0].Container))
	if flag == nil || !c.containers[0].IsMounted(flag[1]) {
		return "", nil
	}
	text, err := c.readText(ctx, flag[1])
	sections := map[string]string{}
	for _, match := range jaasSection.FindAllStringSubmatch(text, -1) {
		sections[match[1]] = match[2]
	}
	section := cmp.Or(sections[strings.ToLower(l.name)+".KafkaServer"], sections["KafkaServer"])
	// A section lists its modules one after the other, each with its options.
	for _, module := range regexp.MustCompile(`;\s*\n`).Split(section, -1) {
		if strings.Contains(module, "ScramLoginModule") == (mechanism != system.Plain) {
			return module, err
		}
	}
	return "", err
}
